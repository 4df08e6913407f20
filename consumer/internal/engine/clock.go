package engine

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/store"
)

// instant is a time on the pool's clock, in Unix nanoseconds. Zero is long ago.
type instant int64

const never instant = math.MaxInt64

func instantOf(t time.Time) instant {
	if t.IsZero() {
		return 0
	}
	return instant(t.UnixNano())
}

func (t instant) add(d time.Duration) instant {
	if d > time.Duration(never-t) {
		return never
	}
	return t + instant(d)
}

func (t instant) sub(u instant) time.Duration { return time.Duration(t - u) }

func (t instant) time() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t))
}

// slewRatio bounds how fast a running clock is corrected: one part in this many.
const slewRatio = 2000

// clock is the pool's time: the database's, carried forward by this process's monotonic clock.
//
// It never steps while the worker owns anything, and a joining worker takes on the skew of the
// oldest one. So a step of the database's clock is not credited to any limit while a worker runs.
type clock struct {
	start time.Time
	// offset is the pool's time at start. Only now may be called outside the loop.
	offset   atomic.Int64
	skew     time.Duration
	slewedAt instant
}

func newClock(id store.WorkerID, view store.View) *clock {
	c := &clock{start: time.Now(), skew: poolSkew(id, view)}
	c.offset.Store(view.Now.Add(c.skew).UnixNano())
	c.slewedAt = c.now()
	return c
}

func poolSkew(id store.WorkerID, view store.View) time.Duration {
	for _, w := range view.Workers {
		if w.ID < id && w.Live(view.Now) {
			return w.Status.Skew
		}
	}
	return 0
}

func (c *clock) now() instant { return instant(c.offset.Load()).add(time.Since(c.start)) }

// observe takes a reading of the database's clock made between sent and received.
func (c *clock) observe(id store.WorkerID, view store.View, sent, received instant, mayStep bool) {
	db := instantOf(view.Now)
	// Of the skews that the reading allows, take the one nearest to none.
	c.skew = min(max(sent.sub(db), 0), received.sub(db))
	limit := received.sub(c.slewedAt) / slewRatio
	correction := min(max(-c.skew, -limit), limit)
	if behind := db.add(poolSkew(id, view)).sub(received); mayStep && behind > 0 && behind < time.Second {
		correction = behind // the first reading came late
	}
	c.offset.Add(int64(correction))
	c.skew += correction
	c.slewedAt = received
}
