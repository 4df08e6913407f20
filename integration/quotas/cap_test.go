package quotas

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestASharedCapIsDividedByWeightAcrossACrash(t *testing.T) {
	t.Parallel()
	limit := checker.Limit{Count: 300, Period: time.Second, Burst: 300}
	span, ttl := rig.Size(4*time.Second, 20*time.Second), rig.Size(4*time.Second, 10*time.Second)
	p := rig.New(t, rig.NATS, "WEIR_LEASE_TTL="+ttl.String())
	p.Run("limit", "set", "--shared", "300/s")
	p.Run("tenant", "pause", "--all") // or the first backlog would be gone before the last is there
	workers := p.Start(3)
	busy, quiet := apart(p, "busy"), apart(p, "quiet")
	for i, tenant := range busy {
		p.Run("limit", "set", tenant, "--weight", strconv.Itoa(i+1))
		p.Dump(tenant, (i+1)*rig.Size(4000, 6000))
	}
	p.Run("tenant", "resume", "--all")
	awaitMore(p, 150, busy...)

	least := rig.Size(0.6, 0.95)
	observeShared := func() checker.Scope {
		return observeUntil(span, func(span checker.Scope) bool {
			h := checker.History{Requests: p.Receiver.Requests()}
			return use(t, h, limit, span) >= least && fair(offShares(t, h, limit, span, busy))
		})
	}
	started := time.Now()
	endQuiet := p.Flow(rig.Traffic{Tenants: quiet, Rate: 0.7})
	before := observeShared()
	endQuiet()
	p.AwaitDelivered(quiet...)
	killed := time.Now()
	workers[2].Kill()
	p.AwaitBalanced()
	awaitMore(p, 150, busy[2])
	across := checker.Scope{Together: true, From: killed, To: time.Now()}
	endQuiet = p.Flow(rig.Traffic{Tenants: quiet, Rate: 0.7})
	after := observeShared()
	endQuiet()
	p.AwaitDelivered(quiet...)

	for _, tenant := range busy {
		p.Run("tenant", "purge", tenant, "--yes", "--timeout", "1m")
	}
	p.Stop()
	h := p.History()
	// The crash may repeat about a second of the killed worker's deliveries.
	rig.Check(t, h.CheckLimit(limit, checker.Scope{Together: true, Jitter: rig.Jitter()}), h.CheckLoss(), h.CheckDuplicates(300))
	for when, span := range map[string]checker.Scope{"before": before, "after": after} {
		off := offShares(t, h, limit, span, busy)
		t.Logf("%s the crash, weights 1, 2 and 3 were %+.1f percent from their shares", when, off)
		rig.Check(t, rig.Want(fair(off), "the cap was not divided by weight %s the crash", when))
	}
	for when, span := range map[string]checker.Scope{"before": before, "across": across, "after": after} {
		used := use(t, h, limit, span)
		t.Logf("%s the crash, over %v: %.1f%% of the cap", when, span.To.Sub(span.From).Round(time.Second), 100*used)
		rig.Check(t, rig.Want(used >= least, "too little of the cap was used %s the crash", when))
	}
	latencies := p.Latencies(started, quiet...)
	slowest := latencies[len(latencies)-1]
	t.Logf("the slowest of %d quiet messages took %v; %d duplicates", len(latencies), slowest.Round(time.Millisecond), len(h.Duplicates()))
	rig.Check(t, rig.Want(slowest <= promptly(), "a quiet tenant waited too long"))
}

// awaitMore waits until each tenant has had n more messages delivered.
func awaitMore(p *rig.Pool, n int, tenants ...string) {
	goals := map[string]int{}
	for _, tenant := range tenants {
		goals[tenant] = p.Receiver.Accepted(tenant) + n
	}
	for tenant, goal := range goals {
		p.AwaitAccepted(tenant, goal)
	}
}

// offShares returns by how many percent tenants of weights 1, 2 and 3 missed their shares of the cap. At the short
// size it is what they used together that they divide, since a busy machine costs all of them some.
func offShares(t *testing.T, h checker.History, limit checker.Limit, span checker.Scope, tenants []string) (off []float64) {
	t.Helper()
	whole := rig.Size(use(t, h, limit, span, tenants...), 1)
	for i, tenant := range tenants {
		off = append(off, 100*(use(t, h, limit, span, tenant)/(whole*float64(i+1)/6)-1))
	}
	return off
}

func fair(off []float64) bool { return max(slices.Max(off), -slices.Min(off)) <= rig.Size(30.0, 5) }

func TestEachKindOfCapHoldsAndIsUsed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		text  string
		limit checker.Limit
		least float64
	}{
		{"300/s burst=150", checker.Limit{Count: 300, Period: time.Second, Burst: 150}, 0.95},
		{"300/s fixed", checker.Limit{Algorithm: checker.FixedWindow, Count: 300, Period: time.Second}, 0.95},
		{"300/s log", checker.Limit{Algorithm: checker.SlidingLog, Count: 300, Period: time.Second}, 0.8},
		{"300/s sliding", checker.Limit{Algorithm: checker.SlidingWindow, Count: 300, Period: time.Second}, 0.8},
	} {
		// One at a time: side by side, their pools starve each other of the processor.
		t.Run(c.text, func(t *testing.T) {
			p := rig.New(t, rig.NATS)
			p.Run("limit", "set", "--shared", c.text)
			p.Start(rig.Size(2, 3))
			tenants := apart(p, "busy")
			for _, tenant := range tenants {
				p.Dump(tenant, 500)
			}
			end := p.Flow(rig.Traffic{Tenants: tenants, Rate: 330 / float64(len(tenants))})
			awaitMore(p, 150, tenants...)
			least := rig.Size(0.4, c.least)
			span := observeUntil(rig.Size(3*time.Second, 20*time.Second), func(span checker.Scope) bool {
				return use(t, checker.History{Requests: p.Receiver.Requests()}, c.limit, span, tenants...) >= least
			})
			end()
			p.Stop()
			h := p.History()
			used := use(t, h, c.limit, span)
			t.Logf("%.1f%% of the cap was used; by quarter second: %v", 100*used, timeline(h.Requests, time.Second/4))
			rig.Check(t, h.CheckLimit(c.limit, checker.Scope{Together: true, Jitter: rig.Jitter()}),
				rig.Want(used >= least, "too little of the cap was used"))
		})
	}
}

func TestACapThatCouldNotBeUsedIsRefused(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS)
	wantRefused(t, p, "leave out leaky", "limit", "set", "--shared", "300/s leaky")
	wantRefused(t, p, "burst=150 or more", "limit", "set", "--shared", "300/s burst=10", "--for", "1h")
	wantRefused(t, p, "line 2: the cap 30/100ms log", "limit", "apply", tempFile(t, "cap.csv", "kind,limit\ncap,30/100ms log\n"))
}
