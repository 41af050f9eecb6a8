package ccl

// enqueueFused is the rest of enqueue in one call of the backend, unless it declines. The caller holds submitMu.
func (k *Work) enqueueFused() (taken bool, err error) {
	t := k.task
	e := t.engine
	if e.fuser == nil || len(t.steps) != 1 || t.steps[0].channel == nil || k.comm.Err() != nil {
		return false, nil
	}
	// followDefault makes the event, the first time.
	frame := &e.frame
	if frame.FollowsDefault, frame.DefaultEnd, frame.WaitCount = t.followsDefault, e.defaultEnd, 0; t.followsDefault && !e.hasDefaultEnd {
		return false, nil
	}
	for _, earlier := range t.after {
		if k.mustWaitFor(earlier) {
			if frame.WaitCount == len(frame.Waits) {
				return false, nil
			}
			frame.Waits[frame.WaitCount] = earlier.event
			frame.WaitCount++
		}
	}
	if k.event, err = e.takeEvent(); err != nil {
		return true, err
	}
	op, channel := t.steps[0].op, t.steps[0].channel
	op.Stream, op.CallerStream, frame.End = k.stream.handle, k.stream.key.kind == callers, k.event
	channel.number(op)
	if taken, err = e.fuser.SubmitFused(op, frame); !taken {
		channel.unnumber(op)
	} else if err == nil {
		t.numberForAudit()
	}
	if !taken || err != nil {
		e.giveEvent(k.event)
	}
	return taken, err
}
