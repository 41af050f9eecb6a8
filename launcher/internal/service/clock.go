package service

import "time"

// jobClock measures the time for which the job has not been suspended. Its
// owner's lock guards it.
type jobClock struct {
	before  time.Duration // up to the latest suspension
	resumed time.Time     // zero while suspended
}

func newJobClock() jobClock { return jobClock{resumed: time.Now()} }

func (c *jobClock) suspended() bool { return c.resumed.IsZero() }

func (c *jobClock) now() time.Duration {
	if c.suspended() {
		return c.before
	}
	return c.before + time.Since(c.resumed)
}

func (c *jobClock) suspend(on bool) {
	c.before, c.resumed = c.now(), time.Now()
	if on {
		c.resumed = time.Time{}
	}
}
