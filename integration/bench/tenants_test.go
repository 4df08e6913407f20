package bench

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/message"
)

const (
	shards = 16
	// A hand-over is timed by one watched tenant on each shard, which has this many messages a second to send.
	watchedRate = 20
	fewTenants  = 1000
)

func BenchmarkMillionTenants(b *testing.B) {
	median(b, crowdStory("tenants under a daily quota", 1_000_000, underQuota))
}

func BenchmarkManyBacklogs(b *testing.B) {
	median(b, crowdStory("tenants that all have a backlog", 100_000, allWaiting))
}

func crowdStory(who string, size int, measure func(b *testing.B, tenants int) handOver) story {
	return func(b *testing.B) []row {
		n := scaled(b, size)
		few := part(b, "few", func(b *testing.B) handOver { return measure(b, fewTenants) })
		many := part(b, "many", func(b *testing.B) handOver { return measure(b, n) })
		work, against := count(n)+" "+who, count(fewTenants)+" tenants: "
		return []row{
			{work + ": memory", many.memory(), against + few.memory(), rank{float64(many.peak()) / 1e6, "%.0f MB"}},
			{work + ": hand-over", many.duration(), against + few.duration(), seconds(many.resumed)},
		}
	}
}

// crowd is traffic for n tenants, of which the last are the watched ones.
func crowd(n int) (t *traffic, firstWatched int) {
	names, watched := rig.Tenants("tenant", n-shards), make([]string, shards)
	for _, name := range slices.Backward(rig.Tenants("watched", 1000)) {
		watched[message.ShardOf(name, shards)] = name
	}
	return newTraffic(append(names, watched...)), len(names)
}

// underQuota has each tenant send one message, which its quota must remember for the rest of the day.
func underQuota(b *testing.B, tenants int) handOver {
	on := startNATS(b)
	t, firstWatched := crowd(tenants)
	t.fill(b, on, tenants)
	p := newPool(b, on, "100000/day fixed")
	began := time.Now()
	p.Launch()
	p.awaitSent("sending", tenants)
	end := t.trickle(b, on, firstWatched, time.Second/(watchedRate*shards))
	h := p.handOver(on, firstWatched)
	end()
	if time.Now().UTC().Day() != began.UTC().Day() {
		h.caveat = "; but midnight reset the quota"
	}
	awaitCount(b, t.total(), func() int { return on.appended(targetLog) })
	p.verify(t, false, nil)
	return h
}

// allWaiting gives each tenant a backlog of two, and the watched ones a minute's worth, which they drain.
func allWaiting(b *testing.B, tenants int) handOver {
	on := startNATS(b)
	t, firstWatched := crowd(tenants)
	t.fill(b, on, 3*tenants)
	source := on.filler()
	for i := range 60 * watchedRate * shards {
		t.publish(b, source, firstWatched+i%shards)
	}
	rig.Must(b, source.flush())
	p := newPool(b, on, closed)
	p.Launch()
	p.awaitDeferred(t)
	for _, name := range t.tenants[firstWatched:] {
		p.Run("limit", "set", name, fmt.Sprint(watchedRate, "/s"))
	}
	h := p.handOver(on, firstWatched)
	p.verify(t, true, nil)
	return h
}

// handOver is how the pool's one worker was replaced. Its times are from the SIGTERM.
type handOver struct {
	exited, resumed  time.Duration
	oldPeak, newPeak int64
	cores            float64 // that the new worker used once it had resumed
	caveat           string
}

func (h handOver) peak() int64 { return max(h.oldPeak, h.newPeak) }

func (h handOver) memory() string {
	return fmt.Sprintf("%s; the next worker %s, at %.0f%% of a core%s", megabytes(h.oldPeak), megabytes(h.newPeak), 100*h.cores, h.caveat)
}

func (h handOver) duration() string {
	return fmt.Sprintf("%v; the old worker was gone in %v%s", seconds(h.resumed), seconds(h.exited), h.caveat)
}

// handOver stops the worker and starts another at the same moment. It has ended once the old one is gone, and the new
// one has sent for every shard.
func (p *pool) handOver(on *natsBroker, firstWatched int) (h handOver) {
	on.awaitWatched(firstWatched)
	p.restartProfiles()
	old := p.Workers()[0]
	h.oldPeak = old.PeakRSS()
	start := time.Now()
	old.Signal(syscall.SIGTERM)
	next := p.Launch()
	code := old.Wait()
	h.exited = time.Since(start)
	rig.Must(p.b, rig.Want(code == 0, "the worker exited with %d after SIGTERM", code))
	on.awaitWatched(firstWatched)
	h.resumed = time.Since(start)

	end := p.meter("going on")
	time.Sleep(scaledTime(p.b, 3*time.Second))
	h.cores, h.newPeak = end()["worker"], next.PeakRSS()
	return h
}

// awaitWatched waits until a message of each watched tenant is sent to the target, from now on.
func (n *natsBroker) awaitWatched(firstWatched int) {
	sent, err := n.js.Conn().SubscribeSync(string(targetLog))
	rig.Must(n.b, err)
	deadline := time.Now().Add(rig.Patience())
	for heard := map[int]bool{}; len(heard) < shards; {
		m, err := sent.NextMsg(time.Until(deadline))
		if err != nil {
			n.b.Fatalf("only %d of %d shards send: %v", len(heard), shards, err)
		}
		if tenant := stampOf(m.Data).tenant; tenant >= firstWatched {
			heard[tenant] = true
		}
	}
	rig.Must(n.b, sent.Unsubscribe())
}
