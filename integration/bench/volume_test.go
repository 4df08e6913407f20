package bench

import (
	"fmt"
	"testing"
)

// BenchmarkMemoryTenMillion takes minutes and about 8 GB of disk. Benchmarks run in the order of
// their files, so this one is last.
func BenchmarkMemoryTenMillion(b *testing.B) {
	n := scaled(b, 1_000_000)
	on, t := startNATS(b), newTraffic([]string{"flood"})
	p := newPool(b, on, closed)
	w := p.Start(1)[0]
	grow := func(by int) (peak int64) {
		defer p.meter("publishing and deferring")()
		t.fill(b, on, by)
		p.awaitDeferred(t)
		return w.PeakRSS()
	}
	small := grow(n)
	large := grow(9 * n)
	p.verify(t, true, nil)
	report(b, row{
		work:     fmt.Sprintf("Peak memory up to a backlog of %s", count(10*n)),
		figure:   fmt.Sprintf("%s, %+.0f%%", megabytes(large), 100*float64(large-small)/float64(small)),
		baseline: fmt.Sprintf("%s up to %s", megabytes(small), count(n)),
		target:   "under 200 MB, and within 20%", met: large < 200e6 && large <= small*12/10,
	})
}
