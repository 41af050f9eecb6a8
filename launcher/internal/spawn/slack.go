package spawn

import (
	"runtime"
	"syscall"
	"time"
)

// extraSlack is how much later than the user's the agent's timers may fire. Go's
// monitor thread otherwise wakes every 20 µs, and takes processors from the
// ranks that are starting. Only inheritance can give that thread more slack.
const extraSlack = time.Millisecond

// raiseSlack adds extraSlack to what the caller's children inherit, until restore.
func raiseSlack() (restore func()) {
	runtime.LockOSThread()
	own := timerSlack()
	if own == 0 { // a real-time thread, or a kernel without the setting
		return runtime.UnlockOSThread
	}
	setTimerSlack(own + extraSlack)
	return func() {
		setTimerSlack(own)
		runtime.UnlockOSThread()
	}
}

// UserSlack returns, in an agent, the timer slack that gorun was started with. It is 0 if the agent has no other.
func UserSlack() time.Duration { return max(timerSlack()-extraSlack, 0) }

func timerSlack() time.Duration {
	slack, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_GET_TIMERSLACK, 0, 0)
	if errno != 0 {
		return 0
	}
	return time.Duration(slack)
}

func setTimerSlack(slack time.Duration) {
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0) // it only changes speed
}
