package quota

import (
	"time"

	"github.com/weir/weir/throttle"
)

// shadow follows the queue that a tenant's limits would have built.
type shadow struct {
	limiter *throttle.Limiter
	// last is when the previous message would have gone.
	last time.Time
}

// newShadow starts with an empty queue.
func newShadow(limits throttle.Limits) (*shadow, error) {
	limiter, err := throttle.New(limits)
	return &shadow{limiter: limiter}, err
}

// WouldWait queues a message and reports whether it would not have gone at once.
func (s *shadow) WouldWait(now time.Time, cost int64) bool {
	at := now
	if s.last.After(now) {
		at = s.last
	}
	wait := s.limiter.Wait(at, cost)
	if wait == throttle.Never || at.Sub(now) > 365*24*time.Hour {
		return true
	}
	s.last = at.Add(wait)
	s.limiter.Take(s.last, cost)
	return s.last.After(now)
}

// RecoveredAt is when the queue is gone and the limits have forgotten it.
func (s *shadow) RecoveredAt() time.Time { return s.limiter.RecoveredAt() }
