package stack

import (
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textio"
)

// blockingCall leaves out the calls that may be at work by themselves, such as copies and those that pickle objects,
// and ccl's Work.Wait, which a program may poll.
var blockingCall = textio.Pattern(`^(` +
	`ccl\.((All)?(Reduce|Gather)|(Reduce)?Scatter|AllToAll|Broadcast|Barrier|Send|Recv|Batch)V?|` +
	`torch\.distributed\.((all_)?(reduce|gather)|(reduce_)?scatter|all_to_all|broadcast|barrier|send|recv|Work\.wait)` +
	`(_single|(_into)?_tensor)?)$`)

// AwaitsPeers reports whether the stack stands in a call of ccl or torch.distributed that only other ranks can end.
func (s Stack) AwaitsPeers() bool {
	return !s.held() && blockingCall().MatchString(s.Collective())
}

var deviceWait = textio.Pattern(`^(cu|cuda|hip)(Stream|Device|Ctx|Event)Synchronize`)

// AwaitsDevice reports whether the stack stands in a call of CUDA or HIP that waits for queued work.
func (s Stack) AwaitsDevice() bool {
	name := deviceWait()
	return !s.held() && slices.ContainsFunc(s.Frames, func(f Frame) bool { return name.MatchString(f.Function) })
}

// helpers are the Python packages whose threads only report progress, move data or wait for a task from the program.
var helpers = []string{
	"/tqdm/", "/wandb/", "/tensorboard/", "/tensorboardX/", "/torch/utils/data/", "/torch/_inductor/",
	"/multiprocessing/queues.py", "/concurrent/futures/",
}

// isHelpers also accepts gorun's own probe for Gloo.
func isHelpers(f Frame) bool {
	holds := func(part string) bool { return strings.Contains(f.File, part) }
	return holds("/gorun-probe-") || !isUsers(f) && slices.ContainsFunc(helpers, holds)
}

// MayCommunicate reports whether a thread beside the main one could yet begin an operation: it runs the user's code or
// a package's, may call such code as a server or a timer does, or could not be read.
func (s Stack) MayCommunicate() bool {
	has := func(test func(Frame) bool) bool { return slices.ContainsFunc(s.Frames, test) }
	_, placed := s.Place()
	switch {
	case s.Problem != "":
		return s.State != Exited
	case s.AwaitsPeers():
		return false
	case has(func(f Frame) bool { return f.Language == Python }):
		return !has(isHelpers) ||
			has(func(f Frame) bool { return f.Language == Python && !isStandardPython(f.File) && !isHelpers(f) })
	}
	return placed || has(func(f Frame) bool { return f.Function == "internal/poll.(*FD).Accept" }) &&
		!has(func(f Frame) bool { return strings.HasPrefix(f.Function, ownModule) })
}
