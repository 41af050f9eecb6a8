package basesession

import (
	"context"
	"fmt"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// ShareID fills the secret with which a vendor library forms a communicator,
// on every member. The group's first member makes it with create, and its failure is everyone's.
func ShareID[ID any](
	ctx context.Context, host backend.Host, library string, group backend.Group, secret *ID, create func() error,
) error {
	id := unsafe.Slice((*byte)(unsafe.Pointer(secret)), unsafe.Sizeof(*secret))
	const made, failed = 1, 0
	var mine []byte
	var failure error
	if group.Rank == 0 {
		if failure = create(); failure == nil {
			mine = append([]byte{made}, id...)
		} else {
			mine = append([]byte{failed}, failure.Error()...)
		}
	}
	all, err := host.Exchange(ctx, fmt.Sprintf("%s/id/%d", library, group.ID), group.Members, mine)
	switch {
	case failure != nil:
		return failure
	case err != nil:
		return err
	case len(all[0]) == 1+len(id) && all[0][0] == made:
		copy(id, all[0][1:])
		return nil
	}
	return fmt.Errorf("rank %d could not start the communicator: %s", group.Members[0], all[0][min(1, len(all[0])):])
}
