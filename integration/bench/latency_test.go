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

func BenchmarkIdleLatency(b *testing.B) {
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
	report(b, row{
		work:     fmt.Sprintf("Added latency when idle, publish to stored, %s messages at 100/s", count(len(ours))),
		figure:   fmt.Sprintf("p99 %s, so %s added", milliseconds(ours.p99()), milliseconds(added)),
		baseline: "bare copy p99 " + milliseconds(bare.p99()),
		target:   "under 10 ms added", met: added < 10*time.Millisecond,
	})
}

// In the quiet tenants' row, tenant 0 floods, the next few are its neighbours, and the rest are on other shards.
const (
	quietTenants = 64
	neighbours   = 8
	floodLimit   = 100
	quietEvery   = 4 * time.Millisecond // for all of them together
)

func floodAndQuiet() *traffic {
	const shards = 16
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

func (q *quiet) under(bound time.Duration) bool { return max(q.all.p99(), q.neighbours.p99()) < bound }

func (q *quiet) String() string {
	return fmt.Sprintf("p99 %s of %s; the %d on its shard %s", milliseconds(q.all.p99()), count(len(q.all)), neighbours, milliseconds(q.neighbours.p99()))
}

func BenchmarkQuietTenants(b *testing.B) {
	n := scaled(b, 1_000_000)
	var homeMade string
	b.Run("home-made", func(b *testing.B) { homeMade = quietHomeMade(b, n) })
	b.Run("weir", func(b *testing.B) { quietWeir(b, n, homeMade) })
}

func quietWeir(b *testing.B, n int, baseline string) {
	on, t := startNATS(b), floodAndQuiet()
	p := newPool(b, on, fmt.Sprint(floodLimit, "/s"))
	w := p.Start(1)[0]
	endMeter, endQuiet := p.meter("Weir"), t.trickle(b, on, 1, quietEvery)
	began := time.Now()
	t.dump(b.Context(), b, on, 1, n)
	dump := time.Since(began)
	// The flood's first few hundred are sent from memory, so the delay log shows only that the end is near.
	awaitCount(b, n-10*floodLimit, func() int { return on.appended(delayLog) })
	rig.Await(b, "the flood to be deferred", func() error {
		var done int
		err := p.db.QueryRow(b.Context(), `SELECT coalesce(sum(backlog + (counters).delivered), 0) FROM weir.tenants WHERE tenant = 'flood'`).Scan(&done)
		return rig.Want(err == nil && done >= n, "%d of %d are deferred or delivered (%v)", done, n, err)
	})
	deferred := time.Now()
	time.Sleep(scaledTime(b, time.Minute)) // long enough for a trim of the flood's subject
	endQuiet()
	endMeter()
	rig.Await(b, "the quiet tenants' messages", func() error {
		var done int
		err := p.db.QueryRow(b.Context(), `SELECT coalesce(sum((counters).delivered), 0) FROM weir.tenants WHERE tenant <> 'flood'`).Scan(&done)
		return rig.Want(err == nil && done == t.total()-n, "%d of %d are delivered (%v)", done, t.total()-n, err)
	})
	peak := w.PeakRSS()

	var during, after quiet
	p.verify(t, true, func(body []byte, stored time.Time) {
		if s := stampOf(body); s.tenant > 0 && s.published.Before(deferred) {
			during.add(s.tenant, stored.Sub(s.published))
		} else if s.tenant > 0 {
			after.add(s.tenant, stored.Sub(s.published))
		}
	})
	work := fmt.Sprintf("%d quiet tenants while another dumps %s", quietTenants, count(n))
	report(b, row{
		work:     fmt.Sprintf("%s in %.1f s, until it is deferred at %.1f s", work, dump.Seconds(), deferred.Sub(began).Seconds()),
		figure:   fmt.Sprintf("%s; %s", &during, megabytes(peak)),
		baseline: baseline, target: "a quarter of the dump: " + milliseconds(dump/4), met: during.under(dump / 4),
	})
	report(b, row{work: work + ", once it is deferred", figure: after.String(), target: "25 ms", met: after.under(25 * time.Millisecond)})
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
	t.dump(ctx, b, on, 1, n)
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
