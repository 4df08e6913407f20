package when

import (
	"time"

	"github.com/weir/weir/internal/store"
)

// Rate measures events per second over the last one to two seconds of activity.
// Its spans run from one event to another, and leave out the one they start with.
type Rate struct {
	start, previousStart Instant
	count, previous      int64
}

func (r *Rate) Add(now Instant, n int64) {
	switch age := now.Sub(r.start); {
	case age > store.RateLifetime:
		*r = Rate{start: now, previousStart: now}
	case age >= time.Second:
		*r = Rate{start: now, previousStart: r.start, previous: r.count + n}
	default:
		r.count += n
	}
}

func (r *Rate) PerSecond(now Instant) float64 {
	if now.Sub(r.start) > store.RateLifetime {
		return 0
	}
	return float64(r.count+r.previous) / max(now.Sub(r.previousStart).Seconds(), 1)
}
