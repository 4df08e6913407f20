package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
)

func BenchmarkStream1000Tenants(b *testing.B) { median(b, stream(onNATS, 1000, 250_000)) }

func BenchmarkStream100000Tenants(b *testing.B) { median(b, stream(onNATS, 100_000, 300_000)) }

func BenchmarkDeferAndDrainOne(b *testing.B) { median(b, backlog(onNATS, 1, 300_000)) }

func BenchmarkDrainInterleaved(b *testing.B) { median(b, backlog(onNATS, 1000, 300_000)) }

func BenchmarkKafkaStream(b *testing.B) { median(b, stream(onKafka(b), 1000, 500_000)) }

func BenchmarkKafkaUncompressed(b *testing.B) {
	median(b, stream(uncompressed(onKafka(b)), 1000, 500_000))
}

func BenchmarkKafkaDeferAndDrainOne(b *testing.B) { median(b, backlog(onKafka(b), 1, 400_000)) }

func BenchmarkKafkaDrainInterleaved(b *testing.B) { median(b, backlog(onKafka(b), 1000, 400_000)) }

func BenchmarkLeakyBacklog(b *testing.B) { once(b, leaky(true)) }

func BenchmarkLeakyFlood(b *testing.B) { once(b, leaky(false)) }

// prefill fills the source round that many tenants, and measures the bare copy on it.
func prefill(b *testing.B, on broker, tenants, n int) (t *traffic, bare float64) {
	t = newTraffic(rig.Tenants("tenant", tenants))
	t.fill(b, on, n)
	return t, bareCopy(b, on, t)
}

func ratioRow(work string, rate float64, baseline string, bare float64, peak int64) row {
	return row{
		work:     work,
		figure:   fmt.Sprintf("%s/s, %v, %s", count(rate), times(rate/bare), megabytes(peak)),
		baseline: fmt.Sprintf("%s %s/s", baseline, count(bare)),
		rank:     times(rate / bare),
	}
}

func (p *pool) deferredShare(n int) string {
	return fmt.Sprintf(", %.1f%% deferred", 100*float64(p.counted("deferred"))/float64(n))
}

func stream(start brokers, tenants, size int) story {
	return func(b *testing.B) []row {
		on, n := start(b), scaled(b, size)
		t, bare := prefill(b, on, min(tenants, n), n)
		p := newPool(b, on, ample)
		w := p.Launch()
		rate := p.awaitSent("Weir", n)
		work := fmt.Sprintf("Stream to stream, %s tenants under their limit, %s messages%s", count(len(t.tenants)), count(n), on.label())
		r := ratioRow(work, rate, "bare copy", bare, w.PeakRSS())
		p.verify(t, false, nil)
		r.figure += p.deferredShare(n)
		return []row{r}
	}
}

// backlog defers all that the source holds, weighs it, and drains it.
func backlog(start brokers, tenants, size int) story {
	return func(b *testing.B) []row {
		on, n := start(b), scaled(b, size)
		what := count(n) + ", one tenant" + on.label()
		if tenants > 1 {
			what = fmt.Sprintf("%s, %s interleaved tenants%s", count(n), count(tenants), on.label())
		}
		t, bare := prefill(b, on, tenants, n)
		p := newPool(b, on, closed)
		w := p.Launch()
		rate := p.awaitDeferred(t)
		rows := []row{ratioRow("Deferring "+what, rate, "bare copy", bare, w.PeakRSS()), p.diskRow("On disk, a backlog of "+what, t)}
		rate = p.drain(t)
		rows = append(rows, ratioRow("Draining "+what, rate, "bare copy", bare, w.PeakRSS()))
		p.verify(t, false, nil)
		return rows
	}
}

// diskRow compares the delay log with the share of the source that is in it.
func (p *pool) diskRow(work string, t *traffic) row {
	var index int64
	rig.Must(p.b, p.db.QueryRow(p.b.Context(), `SELECT pg_total_relation_size('weir.runs')`).Scan(&index))
	waiting := float64(t.total() - len(t.tenants))
	ours, source := float64(p.broker.diskBytes(delayLog))/waiting, float64(p.broker.diskBytes(sourceLog))/float64(t.total())
	return row{
		work:     work,
		figure:   fmt.Sprintf("%.0f bytes a message, %v; and %.1f in Postgres's index", ours, times(ours/source), float64(index)/waiting),
		baseline: fmt.Sprintf("the source, uncompressed, %.0f bytes", source),
		rank:     times(ours / source),
	}
}

// leaky paces a backlog that is either deferred already, or still in the source.
func leaky(deferred bool) story {
	return func(b *testing.B) []row {
		const limit = 10_000
		on, n, paced := startNATS(b), scaled(b, 20*limit), fmt.Sprint(limit, "/s leaky")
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
		p.awaitSent("Weir", n)
		var stored []time.Time
		p.verify(t, false, func(_ []byte, at time.Time) { stored = append(stored, at) })
		rig.Must(b, rig.Want(len(stored) == n, "the target has %d of %d messages", len(stored), n))
		rate := float64(n-2) / stored[n-1].Sub(stored[1]).Seconds() // the first may have passed the closed limit
		return []row{{
			work:   fmt.Sprintf("Leaky bucket at %s/s, %s %s", count(limit), work, count(n)),
			figure: fmt.Sprintf("%s/s, %.1f%%", count(rate), 100*rate/limit),
		}}
	}
}
