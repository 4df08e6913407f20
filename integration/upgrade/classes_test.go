package upgrade

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestAReleasedPoolTakesOnClassesWithNoDrain(t *testing.T) {
	t.Parallel()
	rig.Each(t, rig.BrokersOr(rig.KafkaKeyed), func(t *testing.T, kind rig.Kind) {
		t.Parallel()
		p := newPool(t, kind, rig.OneAtATime, "WEIR_SHARDS=6", "WEIR_LEASE_TTL=5s")
		classes := map[checker.Ref]string{}
		p.Receiver.Script(func(r rig.Request) rig.Answer {
			classes[checker.Ref{Tenant: r.Tenant, ID: r.ID}] = r.Header.Get("Weir-Class")
			return rig.Answer{}
		})
		publish := func(class string, n int) {
			for _, tenant := range draining {
				messages := make([]rig.Message, n)
				for i := range messages {
					messages[i] = p.Next(tenant)
					messages[i].Class = class
				}
				p.Publish(messages...)
			}
		}
		// The backlog outlasts the test's patience at this rate.
		size := rig.Size(1000, 20_000)
		p.asRelease(func() { p.Run("limit", "set", "draining-*", "5/s", "burst=1") })
		old := []*rig.Worker{p.startOld(), p.startOld(), p.startOld()}
		publish("campaign", size)
		p.awaitDeferred(draining)
		endTraffic := p.Flow(rig.Traffic{Tenants: steady, Rate: 10, Edit: func(m *rig.Message) { m.Class = "news" }})
		all := slices.Concat(steady, draining)

		p.Env = append(p.Env, rig.ByClass)
		for _, w := range old[:2] {
			w.Stop()
			p.startNew()
			p.AwaitProgress(all, 2)
		}
		refused := p.Try(nil, "limit", "set", "--default", "--class", "otp", "--priority", "9")
		rig.Check(t, rig.Want(refused.Code == 1 && strings.Contains(refused.Stderr, release) && p.Overview().Format == store.FirstFormat,
			"beside the release: %+v", refused))
		unclassed := p.Receiver.Requests()

		crash := rig.Crash{Tenants: all, From: p.AwaitCommitted(all)}
		old[2].Kill()
		crash.To = time.Now()
		p.startNew()
		rig.Await(t, "the format to rise", func() error { return rig.Want(p.Overview().Format == store.SecondFormat, "it has not") })
		p.Run("limit", "set", "--default", "--class", "otp", "--priority", "9", "--wait")
		const codes = 5
		publish("otp", codes)
		for _, tenant := range draining {
			p.AwaitTenant(tenant, "have its codes pass the backlog", func(s admin.Tenant) bool {
				return len(s.Classes) == 1 && s.Classes[0].Delivered == codes && s.Backlog > 0
			})
		}
		endTraffic()
		lifted := time.Now()
		p.Run("limit", "set", "draining-*", "unlimited")
		p.AwaitDelivered()
		p.Stop()
		p.Receiver.Script(nil)

		h, counts := p.History(), map[string]int{}
		for i, m := range h.Published {
			h.Published[i].Class = classes[checker.Ref{Tenant: m.Tenant, ID: m.ID}]
			counts[h.Published[i].Class]++
		}
		classed := slices.ContainsFunc(unclassed, func(r checker.Request) bool { return classes[checker.Ref{Tenant: r.Tenant, ID: r.ID}] != "" })
		rig.Check(t, rig.Want(!classed && counts["campaign"] == 0 && counts["otp"] == codes*len(draining) && counts["news"] > 0,
			"the classes came as %v; one came beside the release: %v", counts, classed))
		limit := checker.Limit{Algorithm: checker.TokenBucket, Count: 5, Period: time.Second, Burst: 1}
		rig.Check(t, h.CheckLoss(), h.CheckOrder(checker.Strict, 0), rig.CheckLimit(h, limit, 1, checker.Scope{Tenants: draining, To: lifted}),
			rig.Want(len(h.Dead)+h.Dropped == 0, "%d are dead, and %d were dropped", len(h.Dead), h.Dropped))
		rig.Check(t, rig.CheckRepeats(h, crash)...)
		t.Logf("by class: %v; the crash repeated %d", counts, len(h.Duplicates()))
	})
}
