package simulation

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

// Purges, peeks, overflow, shadow mode and order keys, among hand-overs, must account for every message.
func TestSeedsOfOperatorsOrders(t *testing.T) {
	t.Parallel()
	first, end := seeds(t)
	for seed := first / 20; seed < end/20; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := rand.New(rand.NewPCG(seed, 7))
			story(t, "20/s", func(p *pool) {
				tries := map[int]int{} // not attempts, which stand still while several such messages look like an outage
				p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
					if tries[idOf(m.Body)]++; idOf(m.Body)%23 == 0 && tries[idOf(m.Body)] < 4 {
						return 20 * time.Millisecond, errFailed
					}
					return time.Duration(idOf(m.Body)%5*20+1) * time.Millisecond, nil
				})
				ws := p.work(2)
				name := func() string { return fmt.Sprint("t", r.IntN(3)) }
				for range 60 {
					switch k := r.IntN(12); {
					case k < 4:
						n := name()
						for range r.IntN(150) {
							size := r.IntN(300)
							if r.IntN(20) == 0 {
								size = 5000
							}
							p.publish(sent{tenant: n, key: fmt.Sprint(r.IntN(8))}, size)
						}
					case k == 4:
						p.pause(name(), r.IntN(2) == 0)
					case k < 7:
						s := policy.Settings{Limit: limits(t, []string{"5/s", "100/s", "30/min"}[r.IntN(3)]), Concurrency: new(1 + r.IntN(2)*7), Shadow: new(r.IntN(6) == 0)}
						if r.IntN(3) == 0 {
							s.MaxBacklog = new(int64(1 + r.IntN(100)))
						}
						if r.IntN(2) == 0 {
							s.Overflow = new(policy.OverflowDrop)
						}
						p.setRule(policy.Tenant, name(), s)
					case k < 9:
						o := store.Order{Kind: store.Peek, Tenant: name(), Count: 50}
						if k == 8 {
							o.Kind = store.Purge
						}
						_, err := p.store.PlaceOrder(t.Context(), o)
						p.must(err)
					case k < 11:
						i := r.IntN(2)
						if r.IntN(4) == 0 {
							ws[i].crash()
						} else {
							ws[i].stop()
						}
						ws[i] = p.startWorker()
					}
					time.Sleep(time.Duration(r.IntN(1500)) * time.Millisecond)
				}
				for i := range 3 {
					p.pause(fmt.Sprint("t", i), false)
					p.setLimit(fmt.Sprint("t", i), "200/s")
				}
				time.Sleep(4 * time.Minute)
				if p.batches {
					time.Sleep(6 * time.Minute) // every 23rd message holds up its whole lane for 7 s
				}
				var c store.Counters
				for i := range 3 {
					x, _ := p.store.Tenant(t.Context(), fmt.Sprint("t", i))
					c.Add(x.Counters)
					want(p, "backlog", x.Status.Backlog+x.Status.Held, 0)
					last, seen := map[string]request{}, map[int]bool{}
					for _, d := range p.delivered(fmt.Sprint("t", i)) {
						k := p.published[d.id].key
						if !seen[d.id] {
							// A crash takes back a drop that was not stored yet, and the message may then be sent after all.
							if before := last[k]; d.id < before.id && !before.worker.troubledDuring(before.at, before.answered.Add(time.Second)) {
								p.t.Errorf("key order: %d after %d", d.id, before.id)
								break
							}
							seen[d.id], last[k] = true, d
						}
					}
				}
				want(p, "lost", c.Lost, 0)
				want(p, "received", c.Received, int64(len(p.published)))
				want(p, "ended", c.Delivered+c.Dead+c.Dropped, int64(len(p.published)))
				want(p, "delay", p.cluster.DelayRecords(), 0)
				want(p, "inbox", p.cluster.InboxRecords(), 0)
				for _, w := range ws {
					want(p, "problems", w.problems(), "")
				}
			}, func(s *setup) {
				s.seed, s.broker.MaxRecord, s.broker.Shards = seed, 4000, 2
				if seed%2 == 0 {
					likeKafka(s)
					s.engine.DelayMaxBytes = 1 << 20
				}
				if seed%3 == 0 {
					s.engine.Buffer = 128 << 10
				}
				s.batches = seed%5 == 0
			})
		})
	}
}
