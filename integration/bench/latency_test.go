package bench

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/message"
)

func BenchmarkIdleLatency(b *testing.B) { once(b, idleLatency) }

func idleLatency(b *testing.B) []row {
	on := startNATS(b)
	t := newTraffic(rig.Tenants("tenant", 64))
	span := scaledTime(b, 8*time.Second)
	// sample trickles messages through a relay that has caught up, and returns which are the new ones.
	sample := func(into log) (since time.Time) {
		t.fill(b, on, len(t.tenants))
		awaitCount(b, t.total(), func() int { return on.appended(into) })
		since = time.Now()
		end := t.trickle(b, on, 0, 10*time.Millisecond)
		time.Sleep(span)
		end()
		awaitCount(b, t.total(), func() int { return on.appended(into) })
		return since
	}
	collect := func(into *latencies, since time.Time) func([]byte, time.Time) {
		return func(body []byte, stored time.Time) {
			if published := stampOf(body).published; published.After(since) {
				*into = append(*into, stored.Sub(published))
			}
		}
	}
	var ours, bare latencies
	p := newPool(b, on, ample)
	p.Start(1)
	end := p.meter("Weir")
	since := sample(targetLog)
	end()
	p.verify(t, false, collect(&ours, since))

	on.startBaseline("copy", math.MaxInt32)
	visit := collect(&bare, sample(baselineLog))
	tally := t.tally()
	on.read(baselineLog, func(body []byte, stored time.Time) { tally.inOrder(body); visit(body, stored) })
	tally.want(b, t.total())
	added := ours.p99() - bare.p99()
	return []row{{
		work:     fmt.Sprintf("Added latency when idle, publish to stored, %s messages at 100/s", count(len(ours))),
		figure:   fmt.Sprintf("p99 %s, so %s added", milliseconds(ours.p99()), milliseconds(added)),
		baseline: "bare copy p99 " + milliseconds(bare.p99()),
	}}
}

// In the quiet tenants' row, tenant 0 floods, the next few are its neighbours, and the rest are on other shards.
const (
	quietTenants = 64
	neighbours   = 8
	floodLimit   = 100
	quietEvery   = 4 * time.Millisecond // for all of them together
)

func floodAndQuiet() *traffic {
	var near, far []string
	for _, name := range rig.Tenants("quiet", 1000) {
		if message.ShardOf(name, shards) == message.ShardOf("flood", shards) {
			near = append(near, name)
		} else {
			far = append(far, name)
		}
	}
	return newTraffic(append(append([]string{"flood"}, near[:neighbours]...), far[:quietTenants-neighbours]...))
}

// quiet is the quiet tenants' latencies in one phase.
type quiet struct{ all, neighbours latencies }

func (q *quiet) add(tenant int, latency time.Duration) {
	if q.all = append(q.all, latency); tenant <= neighbours {
		q.neighbours = append(q.neighbours, latency)
	}
}

func (q *quiet) String() string {
	return fmt.Sprintf("p99 %s of %s; the %d on its shard %s", milliseconds(q.all.p99()), count(len(q.all)), neighbours, milliseconds(q.neighbours.p99()))
}

func BenchmarkQuietTenants(b *testing.B) {
	n, settle := scaled(b, 1_000_000), scaledTime(b, 10*time.Second)
	homeMade := part(b, "home-made", func(b *testing.B) string { return quietHomeMade(b, n) })
	median(b, func(b *testing.B) []row {
		f := besideFlood(b, startNATS(b), n, settle, scaledTime(b, 15*time.Second))
		during := f.duringRow()
		during.baseline += "; " + homeMade
		return []row{during, {
			work:     fmt.Sprintf("The same, from %v after the dump, for %.0f s; it was all deferred %v after", settle, f.watched.Seconds(), seconds(f.deferred)),
			figure:   f.after.String(),
			baseline: "before the dump " + f.before.String(),
			rank:     rank{f.after.all.p99().Seconds() * 1000, "%.1f ms"},
		}}
	})
}

func BenchmarkKafkaQuietTenants(b *testing.B) {
	start := onKafka(b)
	median(b, func(b *testing.B) []row {
		f := besideFlood(b, start(b), scaled(b, 1_000_000), 0, 0)
		return []row{f.duringRow()}
	})
}

// flooded is how the quiet tenants fared, by when their messages were published.
type flooded struct {
	work                  string
	dump                  time.Duration
	deferred              time.Duration // from the dump's end
	watched               time.Duration // the span of after
	before, during, after quiet
	peak                  int64
}

func (f *flooded) duringRow() row {
	share := times(float64(f.during.all.p99()) / float64(f.dump))
	return row{f.work, fmt.Sprintf("%v the dump: %s; %s", share, &f.during, megabytes(f.peak)), "the dump took " + seconds(f.dump).String(), share}
}

// besideFlood has one tenant dump n messages. The time after that starts once settle has passed, and ends
// when the flood has also been deferred for linger.
func besideFlood(b *testing.B, on broker, n int, settle, linger time.Duration) flooded {
	t := floodAndQuiet()
	f := flooded{work: fmt.Sprintf("%d quiet tenants while another dumps %s%s", quietTenants, count(n), on.label())}
	p := newPool(b, on, fmt.Sprint(floodLimit, "/s"))
	w := p.Start(1)[0]
	t.fill(b, on, len(t.tenants))
	awaitCount(b, t.total(), func() int { return on.appended(targetLog) }) // so that no figure includes start-up
	warm, source := time.Now(), on.producer()
	endMeter, endQuiet := p.meter("Weir"), t.trickle(b, on, 1, quietEvery)
	time.Sleep(2 * time.Second)
	began := time.Now()
	t.dump(b.Context(), b, source, 1, n)
	ended := time.Now()
	// Some of the flood is sent and never deferred. The little that is both counts twice.
	awaitCount(b, n, func() (done int) {
		rig.Must(b, p.db.QueryRow(b.Context(), `SELECT coalesce(sum((counters).deferred + (counters).delivered), 0)
			FROM weir.tenants WHERE tenant = 'flood'`).Scan(&done))
		return done
	})
	f.dump, f.deferred = ended.Sub(began), time.Since(ended)
	time.Sleep(max(settle-f.deferred, 0) + linger)
	endQuiet()
	f.watched = time.Since(ended) - settle
	endMeter()
	quietTotal := t.total() - t.published[0]
	rig.Await(b, "all to be read, and the quiet tenants' messages sent", func() error {
		var sent int
		err := p.db.QueryRow(b.Context(), `SELECT coalesce(sum((counters).delivered), 0) FROM weir.tenants WHERE tenant <> 'flood'`).Scan(&sent)
		read := p.counted("received")
		return rig.Want(err == nil && sent == quietTotal && read == t.total(), "%d of %d are read, and %d of %d sent (%v)", read, t.total(), sent, quietTotal, err)
	})
	f.peak = w.PeakRSS()

	p.verify(t, true, func(body []byte, stored time.Time) {
		switch s := stampOf(body); {
		case s.tenant == 0 || s.published.Before(warm):
		case s.published.Before(began):
			f.before.add(s.tenant, stored.Sub(s.published))
		case s.published.Before(ended):
			f.during.add(s.tenant, stored.Sub(s.published))
		case s.published.Sub(ended) >= settle:
			f.after.add(s.tenant, stored.Sub(s.published))
		}
	})
	return f
}

// quietHomeMade is bounded in time, since the throttle may never get to the quiet tenants. It promises no order.
func quietHomeMade(b *testing.B, n int) (result string) {
	on, t := startNATS(b), floodAndQuiet()
	throttle := on.startBaseline("throttle", floodLimit)
	span := scaledTime(b, 25*time.Second)
	ctx, cancel := context.WithTimeout(b.Context(), span)
	defer cancel()
	endMeter := meterCPU(b, "the home-made throttle", process{"throttle", throttle.pid}, on.server())
	endQuiet := t.trickle(b, on, 1, quietEvery)
	t.dump(ctx, b, on.producer(), 1, n)
	<-ctx.Done()
	endQuiet()
	time.Sleep(time.Second)
	endMeter()
	throttle.stop()

	var waits latencies
	tally := t.tally()
	on.read(baselineLog, func(body []byte, stored time.Time) {
		if tally.once(body); tally.err == nil && stampOf(body).tenant > 0 {
			waits = append(waits, stored.Sub(stampOf(body).published))
		}
	})
	rig.Check(b, tally.err)
	arrived, published := len(waits), t.total()-t.published[0]
	for len(waits) < published {
		waits = append(waits, never)
	}
	return fmt.Sprintf("`x/time/rate` and `NakWithDelay`, over %v with %s dumped: %.1f%% arrived, p99 %s",
		span, count(t.published[0]), 100*float64(arrived)/float64(published), milliseconds(waits.p99()))
}
