package throttle

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/pace"
)

// Bucket is one token bucket that is safe for concurrent use. A decision takes no lock and does not
// allocate: it is one compare-and-swap, repeated if another goroutine's came first, and a refusal
// writes nothing. It does not drift, and agrees with a Limiter to within a nanosecond.
//
// Pass it times from time.Now, whose monotonic reading does not step. An earlier time than the
// latest only makes it stricter.
type Bucket struct {
	limit  Limit
	burst  int64
	origin time.Time
	// Time and units are both counted in ticks, of between a half and one nanosecond, chosen so
	// that a unit is a whole number of them.
	unitTicks, periodTicks int64

	// fullAt has a cache line to itself, so that writing it does not evict the fields above.
	_      [64]byte
	fullAt atomic.Int64 // the tick at which the bucket is full again
	_      [56]byte
}

// maxRefill keeps a Bucket's ticks far from overflow.
const maxRefill = pace.MaxPeriod

// NewBucket returns a bucket that is full at now. The limit must be a TokenBucket of at most
// 10^9 units a second, whose burst refills within 3660 days.
func NewBucket(now time.Time, limit Limit) (*Bucket, error) {
	if err := (Limits{limit}).validate(); err != nil {
		return nil, err
	}
	if limit.Algorithm != TokenBucket || limit.Count > int64(limit.Period) || limit.Recovery(1) > maxRefill {
		return nil, fmt.Errorf("limit %q: a Bucket needs a token-bucket of at most 10^9/s that refills within 3660 days", limit)
	}
	unit := pace.MulDivUp(int64(limit.Period), 1, limit.Count)
	return &Bucket{limit: limit, burst: limit.Capacity(), origin: now, unitTicks: unit, periodTicks: unit * limit.Count}, nil
}

// Take spends cost and returns 0, or spends nothing and returns how long after now it would fit.
// A cost above the burst waits for a full bucket and leaves it in debt.
func (b *Bucket) Take(now time.Time, cost int64) time.Duration {
	elapsed := max(0, int64(now.Sub(b.origin)))
	tick := elapsed
	if b.periodTicks != int64(b.limit.Period) {
		tick = pace.MulDivDown(elapsed, b.periodTicks, int64(b.limit.Period))
	}
	units := b.limit.units(cost)
	room := max(0, b.burst-units) * b.unitTicks
	price := units * b.unitTicks
	if units > b.burst {
		price = pace.MulDivDown(units, b.unitTicks, 1) // may saturate
	}
	for {
		fullAt := b.fullAt.Load()
		if fits := fullAt - room; fits > tick {
			return time.Duration(pace.MulDivUp(fits, int64(b.limit.Period), b.periodTicks) - elapsed)
		}
		if b.fullAt.CompareAndSwap(fullAt, pace.Add(max(fullAt, tick), price)) {
			return 0
		}
		b.backOff()
	}
}

// backOff spins briefly after a lost race. Retrying at once would pass the cache line from core to
// core on every decision, and yielding would queue the caller behind every runnable goroutine.
func (b *Bucket) backOff() {
	for range 4096 {
		runtime.KeepAlive(b)
	}
}
