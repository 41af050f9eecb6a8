package env

import "fmt"

// StreamPolicy decides where operations that name no stream go.
type StreamPolicy string

// The stream policies.
const (
	// PolicyAuto takes the policy that the backend declares.
	PolicyAuto StreamPolicy = "auto"
	// PolicyDefault uses stream 0, the device's default stream.
	PolicyDefault StreamPolicy = "default"
	// PolicyDedicated uses one high-priority stream, joined to stream 0 by events.
	PolicyDedicated StreamPolicy = "dedicated"
	// PolicyMulti uses Rank.Streams streams in turn, and one each for sends and receives.
	PolicyMulti StreamPolicy = "multi"
)

// The default and the limit of [Rank.Streams].
const (
	DefaultStreams = 4
	MaxStreams     = 32
)

// ParseStreamPolicy checks a policy's name. Empty means [PolicyAuto].
func ParseStreamPolicy(name string) (StreamPolicy, error) {
	switch policy := StreamPolicy(name); policy {
	case "":
		return PolicyAuto, nil
	case PolicyAuto, PolicyDefault, PolicyDedicated, PolicyMulti:
		return policy, nil
	}
	return "", fmt.Errorf("unknown stream policy %q: use auto, default, dedicated or multi", name)
}

// Placement is the process in which a backend runs.
type Placement string

// The placements.
const (
	// PlacementAuto is PlacementRank if the program links the backend, else PlacementPlugin.
	PlacementAuto Placement = "auto"
	// PlacementPlugin runs the backend in a plugin process beside each rank.
	PlacementPlugin Placement = "plugin"
	// PlacementRank runs the backend inside the rank.
	PlacementRank Placement = "rank"
)

// ParsePlacement checks a placement's name. Empty means [PlacementAuto].
func ParsePlacement(name string) (Placement, error) {
	switch placement := Placement(name); placement {
	case "":
		return PlacementAuto, nil
	case PlacementAuto, PlacementPlugin, PlacementRank:
		return placement, nil
	}
	return "", fmt.Errorf("unknown placement %q: use auto, plugin or rank", name)
}
