package store

import (
	"math"
	"slices"
	"time"
)

// MaxWaits is how many of its latest waits a tenant's row keeps.
const MaxWaits = 100

// waitSteps is how many values of a byte it takes to double a wait. The last is over two years.
const waitSteps = 7

// Waits says how long some delivered messages had waited, oldest first. Each is one byte on a
// logarithmic scale, and so within 5%, or a millisecond.
type Waits []byte

// With appends a wait. It drops old ones in batches, and keeps at least MaxWaits.
func (w Waits) With(d time.Duration) Waits {
	if len(w) == 2*MaxWaits {
		w = append(w[:0], w.Latest()...)
	}
	step := math.Round(waitSteps * math.Log2(max(d.Seconds()*1000, 1)))
	return append(w, byte(min(step, math.MaxUint8)))
}

// Latest is the last MaxWaits of them.
func (w Waits) Latest() Waits { return w[max(len(w)-MaxWaits, 0):] }

// Percentile returns the least wait that p of every 100 do not exceed. There must be some.
func (w Waits) Percentile(p int) time.Duration {
	step := slices.Sorted(slices.Values(w))[(p*len(w)+99)/100-1]
	return time.Duration(math.Exp2(float64(step)/waitSteps) * float64(time.Millisecond))
}
