package stack

import (
	"regexp"
	"slices"
	"strings"
)

// AwaitsPeers reports whether the stack stands in a call of ccl or torch.distributed that waits for other ranks.
func (s Stack) AwaitsPeers() bool {
	if name := s.Collective(); name != "" {
		return !s.held() && !strings.HasPrefix(name, "MPI_")
	}
	waits := func(f Frame) bool { return f.Function == ownModule+"ccl.(*Work).Wait" }
	return !s.held() && slices.ContainsFunc(s.Frames, waits)
}

// AwaitsDevice reports whether the stack stands in a call of CUDA or HIP that waits for queued work.
func (s Stack) AwaitsDevice() bool {
	name := regexp.MustCompile(`^(cu|cuda|hip)(Stream|Device|Ctx|Event)Synchronize`)
	return !s.held() && slices.ContainsFunc(s.Frames, func(f Frame) bool { return name.MatchString(f.Function) })
}

// reporters are the Python packages whose threads only report progress.
var reporters = []string{"/tqdm/", "/wandb/", "/tensorboard/", "/tensorboardX/"}

// MayCommunicate reports whether a thread beside the main one could yet begin an operation: it runs the user's code
// or a package's, or could not be read.
func (s Stack) MayCommunicate() bool {
	place, found := s.Place()
	reports := slices.ContainsFunc(reporters, func(folder string) bool { return strings.Contains(place.File, folder) })
	return s.Problem != "" && s.State != Exited || found && !(reports && isInstalled(place.File)) && !s.AwaitsPeers()
}
