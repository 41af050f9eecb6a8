package agentapi

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// TypeTask is how a slot of gorun map hands in a task's output and outcome. It is answered with a [Task].
const TypeTask wire.Message[TaskReport] = "task"

// MapSlotCommand is the hidden subcommand that the ranks of gorun map run. Its arguments are the agent's socket, the
// rank, the program's path, and the program's argument vector.
const MapSlotCommand = "map-slot"

// Placeholder stands for the input line in a command of gorun map.
const Placeholder = "{}"

// TaskReport is about the task that the rank was last given, if any.
type TaskReport struct {
	Rank int
	// Stdout is how many bytes of the payload are further standard output. The rest are standard error.
	Stdout int `json:",omitempty"`
	// Partial says that the task still runs.
	Partial bool `json:",omitempty"`
	// Code is the exit code as a shell gives it, and How a predicate that says the same.
	Code    int           `json:",omitempty"`
	How     string        `json:",omitempty"`
	Elapsed time.Duration `json:",omitempty"`
}

// Task is the input line with that number, which is the payload. Line is 0 if there is none for the slot.
type Task struct{ Line int }
