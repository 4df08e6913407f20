package bench

import (
	"fmt"
	"testing"
)

// BenchmarkTenMillion takes minutes and about 12 GB of disk for each run. Benchmarks run in the order of
// their files, so this one is last.
func BenchmarkTenMillion(b *testing.B) {
	median(b, func(b *testing.B) []row {
		n := scaled(b, 1_000_000)
		small := part(b, "small", func(b *testing.B) drained { return drainFlood(b, n) })
		large := part(b, "large", func(b *testing.B) drained { return drainFlood(b, 10*n) })
		ratio := times(large.perSecond / small.perSecond)
		return []row{{
			work:     fmt.Sprintf("Draining a backlog of %s, one tenant", count(10*n)),
			figure:   fmt.Sprintf("%s/s, %v, %s", count(large.perSecond), ratio, large.memory()),
			baseline: fmt.Sprintf("a backlog of %s: %s/s, %s", count(n), count(small.perSecond), small.memory()),
			rank:     ratio,
		}}
	})
}

// drained has the worker's peak memory once the backlog was deferred, and once it was sent.
type drained struct {
	perSecond      float64
	deferred, sent int64
}

func (d drained) memory() string {
	return fmt.Sprintf("%s (%s before draining)", megabytes(d.sent), megabytes(d.deferred))
}

func drainFlood(b *testing.B, n int) (d drained) {
	on, t := startNATS(b), newTraffic([]string{"flood"})
	p := newPool(b, on, closed)
	w := p.Start(1)[0]
	t.fill(b, on, n)
	p.awaitDeferred(t)
	d.deferred = w.PeakRSS()
	d.perSecond = p.drain(t)
	d.sent = w.PeakRSS()
	p.verify(t, false, nil)
	return d
}
