package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
)

func BenchmarkStream1000Tenants(b *testing.B) { stream(b, startNATS(b), 1000, 400_000, 0.85, 0) }

func BenchmarkStream100000Tenants(b *testing.B) {
	stream(b, startNATS(b), 100_000, 1_000_000, 0.5, 300e6)
}

func BenchmarkDefer(b *testing.B) { deferFlood(b, startNATS(b), 500_000) }

func BenchmarkDrainOne(b *testing.B) { drain(b, startNATS(b), 1, 1_000_000, 0.8) }

func BenchmarkDrainInterleaved(b *testing.B) { drain(b, startNATS(b), 1000, 1_000_000, 0.5) }

func BenchmarkKafkaStream(b *testing.B) { stream(b, startKafka(b), 1000, 500_000, 0.85, 0) }

func BenchmarkKafkaDefer(b *testing.B) { deferFlood(b, startKafka(b), 500_000) }

func BenchmarkKafkaDrainOne(b *testing.B) { drain(b, startKafka(b), 1, 500_000, 0.8) }

func BenchmarkKafkaDrainInterleaved(b *testing.B) { drain(b, startKafka(b), 1000, 500_000, 0.5) }

func BenchmarkLeakyBacklog(b *testing.B) { leaky(b, startNATS(b), true) }

func BenchmarkLeakyFlood(b *testing.B) { leaky(b, startNATS(b), false) }

// prefill fills the source round that many tenants, and measures the bare copy on it.
func prefill(b *testing.B, on broker, tenants, n int) (t *traffic, bare float64) {
	t = newTraffic(rig.Tenants("tenant", tenants))
	t.fill(b, on, n)
	return t, bareCopy(b, on, t)
}

func ratioRow(work string, rate, bare, target float64, peak int64) row {
	return row{
		work:     work,
		figure:   fmt.Sprintf("%s/s, %.2f ×, %s", count(rate), rate/bare, megabytes(peak)),
		baseline: fmt.Sprintf("bare copy %s/s", count(bare)),
		target:   fmt.Sprintf("%v ×", target),
		met:      rate >= target*bare,
	}
}

// stream has a target for memory too, unless maxBytes is 0.
func stream(b *testing.B, on broker, tenants, n int, target float64, maxBytes int64) {
	n = scaled(b, n)
	tenants = min(tenants, n)
	t, bare := prefill(b, on, tenants, n)
	p := newPool(b, on, ample)
	w := p.Launch()
	rate := p.await("Weir", targetLog, n)
	work := fmt.Sprintf("Stream to stream, %s tenants under their limit, %s messages%s", count(tenants), count(n), on.label())
	r := ratioRow(work, rate, bare, target, w.PeakRSS())
	if maxBytes > 0 {
		r.target, r.met = r.target+", under "+megabytes(maxBytes), r.met && w.PeakRSS() < maxBytes
	}
	p.verify(t, false, nil)
	if deferred := on.appended(delayLog); deferred > 0 {
		r.figure += fmt.Sprintf(", %s deferred on the way", count(deferred))
	}
	report(b, r)
}

// awaitDeferred waits until a pool with the closed limit has put all that it cannot send in
// backlogs, and returns the rate at which it wrote the delay log.
func (p *pool) awaitDeferred(t *traffic) (perSecond float64) {
	waiting := t.total() - len(t.tenants)
	perSecond = p.await("deferring", delayLog, waiting)
	rig.Await(p.b, "the backlog to be committed", func() error {
		backlog := p.Overview().Backlog
		return rig.Want(backlog == int64(waiting), "it has %d of %d messages", backlog, waiting)
	})
	return perSecond
}

func deferFlood(b *testing.B, on broker, n int) {
	n = scaled(b, n)
	t, bare := prefill(b, on, 1, n)
	p := newPool(b, on, closed)
	w := p.Launch()
	rate := p.awaitDeferred(t)
	r := ratioRow(fmt.Sprintf("Deferring a flood of %s%s", count(n), on.label()), rate, bare, 0.8, w.PeakRSS())
	p.verify(t, true, nil)
	report(b, r)
}

func drain(b *testing.B, on broker, tenants, n int, target float64) {
	n = scaled(b, n)
	t, bare := prefill(b, on, tenants, n)
	p := newPool(b, on, closed)
	w := p.Launch()
	p.awaitDeferred(t)
	p.restartProfiles()
	p.Run("limit", "set", "--default", ample)
	rate := p.await("draining", targetLog, n)
	whose := "one tenant"
	if tenants > 1 {
		whose = count(tenants) + " interleaved tenants"
	}
	r := ratioRow(fmt.Sprintf("Draining a backlog of %s, %s%s", count(n), whose, on.label()), rate, bare, target, w.PeakRSS())
	p.verify(t, false, nil)
	report(b, r)
}

// leaky paces a backlog that is either deferred already, or still in the source.
func leaky(b *testing.B, on broker, deferred bool) {
	const limit = 10_000
	n, paced := scaled(b, 20*limit), fmt.Sprint(limit, "/s leaky")
	t := newTraffic([]string{"tenant"})
	t.fill(b, on, n)
	first, work := paced, "while it takes in and defers a flood of"
	if deferred {
		first, work = closed, "over a backlog of"
	}
	p := newPool(b, on, first)
	p.Launch()
	if deferred {
		p.awaitDeferred(t)
		p.restartProfiles()
		p.Run("limit", "set", "--default", paced)
	}
	p.await("Weir", targetLog, n)
	var stored []time.Time
	p.verify(t, false, func(_ []byte, at time.Time) { stored = append(stored, at) })
	rig.Must(b, rig.Want(len(stored) == n, "the target has %d of %d messages", len(stored), n))
	rate := float64(n-2) / stored[n-1].Sub(stored[1]).Seconds() // the first may have passed the closed limit
	report(b, row{
		work:   fmt.Sprintf("Leaky bucket at %s/s, %s %s%s", count(limit), work, count(n), on.label()),
		figure: fmt.Sprintf("%s/s, %.1f%%", count(rate), 100*rate/limit),
		target: "98% of the rate", met: rate >= 0.98*limit,
	})
}
