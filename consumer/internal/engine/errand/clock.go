package errand

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

// slewRatio bounds how fast a running clock is corrected: one part in this many.
const slewRatio = 2000

// Clock is the pool's time: the database's, carried forward by this process's monotonic clock.
//
// It never steps while the worker owns anything, and a joining worker takes on the skew of the
// oldest one. So a step of the database's clock is not credited to any limit while a worker runs.
type Clock struct {
	id      store.WorkerID
	machine func() (wall time.Time, awake time.Duration)
	// offset is the pool's time less the machine's monotonic. Only Read may be called outside the loop.
	offset   atomic.Int64
	skew     time.Duration
	slewedAt when.Instant
	// late is how old the first reading may have been.
	late time.Duration
}

// NewClock starts from the view that a worker joined with. It asked for that at asked, and may have
// been frozen since. machine reads the machine's time of day and its monotonic clock; nil is the real ones.
func NewClock(id store.WorkerID, view store.View, asked time.Time, machine func() (time.Time, time.Duration)) *Clock {
	if start := time.Now(); machine == nil {
		machine = func() (time.Time, time.Duration) {
			now := time.Now()
			return now, now.Sub(start)
		}
	}
	c := &Clock{id: id, machine: machine}
	_, awake := machine()
	c.late, c.skew = time.Since(asked), c.poolSkew(view)
	c.slewedAt = when.Of(view.Now.Add(c.skew))
	c.offset.Store(int64(c.slewedAt.Add(-awake)))
	return c
}

func (c *Clock) poolSkew(view store.View) time.Duration {
	for _, w := range view.Workers {
		if w.ID < c.id && w.Live(view.Now) {
			return w.Status.Skew
		}
	}
	return 0
}

func (c *Clock) Read() lease.Reading {
	wall, awake := c.machine()
	return lease.Reading{Pool: when.Instant(c.offset.Load()).Add(awake), Wall: when.Of(wall)}
}

func (c *Clock) now() when.Instant { return c.Read().Pool }

// Skew is how far the clock is ahead of the database's.
func (c *Clock) Skew() time.Duration { return c.skew }

// Observe takes a reading of the database's clock made between sent and received.
func (c *Clock) Observe(view store.View, sent, received when.Instant, mayStep bool) {
	db := when.Of(view.Now)
	// Of the skews that the reading allows, take the one nearest to none.
	c.skew = min(max(sent.Sub(db), 0), received.Sub(db))
	limit := received.Sub(c.slewedAt) / slewRatio
	correction := min(max(-c.skew, -limit), limit)
	if behind := db.Add(c.poolSkew(view)).Sub(received); mayStep && behind > 0 && behind < time.Second+c.late {
		correction = behind // the first reading came late
	}
	c.offset.Add(int64(correction))
	c.skew += correction
	c.slewedAt = received
}
