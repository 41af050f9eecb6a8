package agent

import (
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
)

// How many of a rank's last lines, and of the frames of its crash, a summary shows.
const maxLastLines, maxCrashFrames = 10, 20

// symptomOfLine knows the words of torch's Gloo, NCCL and store. They are the only sign of why such a rank ends.
func symptomOfLine(line string) nodeproto.Symptom {
	has := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(line, phrase) })
	}
	switch gloo := has("gloo/transport/"); {
	case gloo && has("Timed out waiting", "Application timeout"),
		has("Watchdog caught collective operation timeout", "failed to pass monitoredBarrier"),
		has("seconds waiting for clients", "wait timeout after") && has("DistStoreError", "DistBackendError"):
		return nodeproto.TimedOut
	case gloo && has("Connection closed by peer", "Connection reset by peer", "Broken pipe"), has("ncclRemoteError"):
		return nodeproto.LostPeer
	}
	return nodeproto.NoSymptom
}

// symptomOf returns the first symptom in a rank's stderr since its last unrelated exception.
func symptomOf(lines []string) nodeproto.Symptom {
	symptom := nodeproto.NoSymptom
	for i, line := range lines {
		chained := i > 0 && slices.ContainsFunc(lines[max(i-2, 0):i], func(before string) bool {
			return strings.Contains(before, "above exception")
		})
		if strings.HasSuffix(line, "Traceback (most recent call last):") && !chained {
			symptom = nodeproto.NoSymptom
		} else if symptom == nodeproto.NoSymptom {
			symptom = symptomOfLine(line)
		}
	}
	return symptom
}

// gaveUp reports whether a collective has failed in a rank that has started.
func (t *attempt) gaveUp(number int) bool {
	return symptomOf(t.rank(number).output.Tail()) != nodeproto.NoSymptom
}

// splitCrash takes the dump of Python's faulthandler out of a rank's stderr, where it would crowd out the error
// before it. The frames, innermost first, are the crashed thread's or, if that runs no Python, the main thread's.
func splitCrash(lines []string) (last, frames []string) {
	var dumping, crashed, keep bool
	for _, line := range lines {
		begins := func(prefixes ...string) bool {
			return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(line, prefix) })
		}
		switch {
		case strings.Contains(line, "Fatal Python error: "):
			dumping, crashed, keep, frames = true, false, false, nil
		case dumping && strings.HasSuffix(line, "(most recent call first):"):
			if keep = !crashed && !strings.Contains(line, "C stack"); keep { // the main thread comes last
				crashed, frames = begins("Current thread"), nil
			}
			continue
		case dumping && begins("  ", "Extension modules: ", "<Cannot show all threads"):
			if keep && begins(`  File "`) {
				frames = append(frames, strings.TrimSpace(line))
			}
			continue
		default:
			dumping = false
		}
		last = append(last, line)
	}
	return last[max(0, len(last)-maxLastLines):], frames[:min(len(frames), maxCrashFrames)]
}
