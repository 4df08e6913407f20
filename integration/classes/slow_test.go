package classes

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/testkit/checker"
)

// The slow calls end only when the test lets them. So a hand-over or a bystander that waited for one would never go on.
func TestHandOversDuringSlowCalls(t *testing.T) {
	shareTheMachine(t)
	rig.Each(t, rig.BrokersOr(rig.NATS), func(t *testing.T, kind rig.Kind) {
		t.Parallel() // these mostly wait, also at full size
		p := newPool(t, kind, rig.OneAtATime, "WEIR_SINK_TIMEOUT=10m", "WEIR_DRAIN_TIMEOUT=10m")
		slow, bystanders, inFlight := rig.Tenants("slow", rig.Size(30, 200)), onEachShard("quick", 6), rig.Size(24, 50)
		release, calls := make(chan struct{}), 0
		p.Receiver.Script(func(r rig.Request) rig.Answer {
			if r.Header.Get("Weir-Class") != "opus" || calls == inFlight {
				return rig.Answer{}
			}
			calls++
			return rig.Answer{Delay: rig.Size(0, time.Duration(20+calls*40/inFlight)*time.Second), Until: release}
		})
		p.Run("limit", "set", "--shared", "--class", "opus", "500/min", "--concurrency", fmt.Sprint(inFlight))
		first := p.Start(3)
		for _, tenant := range slow {
			dump(p, tenant, 1, "opus")
		}
		rig.Await(t, "the cap to be full", func() error {
			got := len(p.Receiver.Requests(slow...))
			return rig.Want(got >= inFlight, "%d of %d calls are in flight", got, inFlight)
		})
		var calling []string
		for _, r := range p.Receiver.Requests(slow...) {
			calling = append(calling, r.Tenant)
			dump(p, r.Tenant, 1, "opus") // the next owner has to keep it behind the call
		}
		victim, orphans := p.Owner(calling[0], calling)

		start := time.Now()
		endTraffic := p.Flow(rig.Traffic{Tenants: bystanders, Rate: 5, Edit: func(m *rig.Message) { m.Class = "haiku" }})
		// Each worker is replaced, so every call outlasts its shard's hand-over.
		for i, w := range first {
			p.Launch().AwaitReady()
			awaitShared(t, p, first[:i])
			p.AwaitProgress(bystanders, 2)
			w.Signal(syscall.SIGTERM)
			awaitShared(t, p, first[:i+1])
			p.AwaitProgress(bystanders, 2)
		}
		endTraffic()
		p.AwaitDelivered(bystanders...)
		longest := slices.Max(p.Latencies(start, bystanders...))
		t.Logf("six hand-overs took %v, and the longest wait of a bystander was %v", time.Since(start).Round(time.Second), longest)
		rig.Check(t, rig.Want(!rig.Full() || longest < 2*time.Second, "a bystander waited too long"))
		sent := len(p.Receiver.Requests(slow...))
		rig.Must(t, rig.Want(sent == inFlight, "%d requests came while %d were in flight", sent-inFlight, inFlight))

		// Only the calls of a worker that dies are made again.
		victim.Kill()
		close(release)
		p.AwaitDelivered()
		for _, w := range first {
			rig.Check(t, rig.Want(w == victim || w.Wait() == 0, "worker %d did not exit cleanly", w.PID()))
		}
		published := len(p.History().Published)
		rig.Await(t, "all to be counted", func() error {
			totals := p.Overview().Totals
			return rig.Want(totals.Delivered == int64(published), "of %d, the pool counts %+v", published, totals)
		})
		p.Stop()

		h := p.History()
		rig.Check(t, h.CheckLoss(), h.CheckOrder(checker.Strict, 0), h.CheckDuplicates(len(orphans)))
		var repeated []string
		for _, r := range h.Duplicates() {
			repeated = append(repeated, r.Tenant)
		}
		rig.Check(t, rig.Want(slices.Equal(slices.Sorted(slices.Values(repeated)), slices.Sorted(slices.Values(orphans))),
			"the calls of %v were repeated, and the killed worker had those of %v", repeated, orphans))
	})
}

func onEachShard(prefix string, shards int) []string {
	tenants := make([]string, shards)
	for _, name := range rig.Tenants(prefix, 100) {
		tenants[message.ShardOf(name, shards)] = name
	}
	return tenants
}

// awaitShared is AwaitBalanced, beside workers that are leaving.
func awaitShared(t *testing.T, p *rig.Pool, leaving []*rig.Worker) {
	t.Helper()
	rig.Await(t, "the shards to be handed over", func() error {
		overview, total := p.Overview(), 0
		var owned []int
		for _, w := range p.Workers() {
			for _, shown := range overview.Workers {
				if w.Is(shown.Name) && !slices.Contains(leaving, w) {
					owned, total = append(owned, len(shown.Shards)), total+len(shown.Shards)
				}
			}
		}
		return rig.Want(total == len(overview.Shards) && slices.Min(owned) > 0 && slices.Max(owned)-slices.Min(owned) <= 1,
			"the pool has %+v", overview.Workers)
	})
}
