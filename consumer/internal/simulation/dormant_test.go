package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/internal/store"
)

// noIdleLanes has every idle tenant leave memory, as it does among very many.
func noIdleLanes(s *setup) { s.engine.ManyLanes = 0 }

var ownerChanges = map[string]func(p *pool, w *worker){
	"same owner": func(*pool, *worker) {},
	"hand-over":  func(p *pool, w *worker) { w.stop(); p.work(1) },
	"crash":      func(p *pool, w *worker) { w.crash(); p.work(1); time.Sleep(15 * time.Second) },
}

func TestADormantTenantKeepsItsQuotaExactly(t *testing.T) {
	t.Parallel()
	tenants := names("t", 200)
	for name, change := range ownerChanges {
		t.Run(name, func(t *testing.T) {
			story(t, "5/day fixed", func(p *pool) {
				w := p.work(1)[0]
				p.dump(3, tenants...)
				time.Sleep(3 * time.Second)
				change(p, w)
				want(p, "rows that an owner loaded as it started", p.callsSoFar()["loaded"], 0)
				p.dump(3, tenants...)
				calls := p.callsDuring(3 * time.Second)
				want(p, "rows recalled", calls["recalled"], len(tenants))
				wantAtMost(p, "queries for them", calls["LoadDormant"], 4)
				for _, tenant := range tenants {
					p.wantDelivered(tenant, 5, 5)
					want(p, "repeats", p.wantInOrder(tenant), 0)
				}
			}, noIdleLanes)
		})
	}
}

// Whichever of a tenant's lanes has the quota, and whichever is busy, the journal and the next owner leave it alone.
func TestDormantClassesKeepTheirQuotas(t *testing.T) {
	t.Parallel()
	for name, change := range ownerChanges {
		for _, c := range []struct {
			tenant, class string
			busy          bool
		}{
			{"5/day fixed", "unlimited", false}, {"100/s", "5/day fixed", false}, {"100/s", "5/day fixed", true}, {"100/day fixed", "5/day fixed", true},
		} {
			t.Run(fmt.Sprint(name, c), func(t *testing.T) {
				story(t, c.tenant, func(p *pool) {
					p.setClass("mail", policy.Settings{Limit: limits(t, c.class)})
					w := p.work(1)[0]
					p.sendClass("acme", "mail", 3)
					if time.Sleep(10 * time.Second); c.busy {
						p.answerIn(25 * time.Second)
						p.sendClass("acme", "other", 1)
						time.Sleep(5 * time.Second)
						p.answerIn(time.Millisecond)
					}
					change(p, w)
					time.Sleep(time.Minute)
					p.sendClass("acme", "mail", 3)
					wantAtLeast(p, "rows recalled", p.callsDuring(5 * time.Second)["recalled"], 1)
					want(p, "deliveries", len(p.deliveredOf("acme", "mail")), 5)
				}, noIdleLanes, func(s *setup) { s.classifies, s.engine.RowRate = true, 0 })
			})
		}
	}
}

func TestTenantsWithNoRowAreNotAskedFor(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Pattern, "daily*", policy.Settings{Limit: limits(t, "5/day fixed")})
		w := p.work(1)[0]
		p.dump(1, names("daily", 100)...)
		time.Sleep(3 * time.Second)
		w.stop()
		p.work(1)
		p.dump(1, names("other", 1000)...)
		// Each has one chance in 40,000 of sharing a cell of the filter with a dormant tenant.
		wantAtMost(p, "tenants asked for", p.callsDuring(time.Second)["asked for"], 5)
		want(p, "deliveries", p.totals().Delivered, 1100)
	}, noIdleLanes)
}

func TestRecordsThatTrickleInShareTheirQueries(t *testing.T) {
	t.Parallel()
	tenants := names("t", 1000)
	story(t, "5/day fixed", func(p *pool) {
		p.work(1)
		p.dump(1, tenants...)
		p.callsDuring(3 * time.Second)
		for _, tenant := range tenants {
			p.send(tenant, 1)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(150 * time.Millisecond)
		wantAtMost(p, "queries", p.callsSoFar()["LoadDormant"], 110)
		for _, tenant := range tenants {
			p.wantDelivered(tenant, 2, 2)
		}
	}, noIdleLanes, oneShard)
}

func TestRulesAndOrdersReachADormantTenant(t *testing.T) {
	t.Parallel()
	story(t, "5/day fixed", func(p *pool) {
		p.work(1)
		p.dump(4, "raised", "lowered", "reset")
		time.Sleep(3 * time.Second)
		p.setLimit("raised", "7/day fixed")
		p.setLimit("lowered", "3/day fixed")
		want(p, "limits that were reset", p.order(store.Order{Kind: store.Reset, Tenant: "reset"}).Count, 1)
		time.Sleep(10 * time.Second)
		p.dump(10, "raised", "lowered", "reset")
		time.Sleep(3 * time.Second)
		p.wantDelivered("raised", 7, 7)
		p.wantDelivered("lowered", 4, 4)
		p.wantDelivered("reset", 9, 9)
	}, noIdleLanes)
}

func TestATenantThatCannotBeRecalledWaitsAndTheWorkerSaysWhy(t *testing.T) {
	t.Parallel()
	for _, fault := range []error{errLost, errHang} {
		story(t, "5/day fixed", func(p *pool) {
			w := p.work(1)[0]
			p.send("acme", 4)
			time.Sleep(3 * time.Second)
			p.breakCalls("LoadDormant", fault)
			p.send("acme", 4)
			time.Sleep(10 * time.Second)
			p.wantDelivered("acme", 4, 4)
			want(p, "whether the worker is ready", w.problems() == "", false)
			p.breakCalls("LoadDormant", nil)
			time.Sleep(10 * time.Second)
			p.wantDelivered("acme", 5, 5)
			want(p, "problems", w.problems(), "")
		}, noIdleLanes)
	}
}

func TestAWorkerWarnsWhenEachMessageIsANewTenant(t *testing.T) {
	t.Parallel()
	for messages, warns := range map[int]bool{1: true, 2: false} {
		story(t, "5/day fixed", func(p *pool) {
			p.work(1)
			p.dump(messages, names("t", 500)...)
			time.Sleep(3 * time.Second)
			want(p, "whether it warns", p.logged("check WEIR_TENANT_FROM"), warns)
		}, noIdleLanes)
	}
}

func TestANewOwnerNeitherPagesNorRewritesBacklogsWhoseTurnIsFarOff(t *testing.T) {
	t.Parallel()
	tenants := names("t", 200)
	for name, lanes := range map[string]func(*setup){"few": func(*setup) {}, "many": noIdleLanes} {
		t.Run(name, func(t *testing.T) {
			story(t, "1/min", func(p *pool) {
				w := p.work(1)[0]
				p.dump(3, tenants...)
				time.Sleep(10 * time.Second)
				w.stop()
				before := p.tenant("t0").Status
				p.startWorker()
				calls := p.callsDuring(30 * time.Second)
				want(p, "rows written and queries of the index", [2]int{calls["rows"], calls["Runs"]}, [2]int{})
				want(p, "a tenant's status", p.tenant("t0").Status, before)
				want(p, "what it waits on", before.WaitingOn, store.WaitingOnLimit)

				p.setLimit("t1", "100/s")
				want(p, "messages purged", p.order(store.Order{Kind: store.Purge, Tenant: "t2"}).Count, 2)
				p.wantDelivered("t1", 3, 3)
				want(p, "messages dropped", p.tenant("t2").Counters.Dropped, 2)
				time.Sleep(80 * time.Second)
				for _, tenant := range tenants[3:] {
					if p.wantDelivered(tenant, 3, 3); !t.Failed() {
						sent := p.delivered(tenant)
						wantBetween(p, "the time of two turns", sent[2].at.Sub(sent[0].at), 2*time.Minute-clockJitter, 2*time.Minute+noWait)
					}
				}
			}, lanes)
		})
	}
}

func TestABacklogThatWasPagedOutGoesWhenItsHoursOpen(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Hours: new(calendar.Hours("01:00-02:00"))})
		p.work(1)
		p.send("acme", 50)
		time.Sleep(time.Until(p.start.Add(time.Hour - 10*time.Second)))
		want(p, "what it waits on", p.tenant("acme").Status.WaitingOn, store.WaitingOnHours)
		p.wantDelivered("acme", 0, 0)
		wantAtLeast(p, "queries of the index", p.callsDuring(10*time.Second + noWait)["Runs"], 1)
		p.wantDelivered("acme", 50, 50)
	}, noIdleLanes)
}

func TestNewTenantsThatWaitForSlowCommitsAreNotDeferred(t *testing.T) {
	t.Parallel()
	const tenants = 2000
	story(t, "1000/day fixed", func(p *pool) {
		p.work(1)
		time.Sleep(10 * time.Second)
		p.dump(1, names("t", tenants)...)
		time.Sleep(time.Minute)
		want(p, "the counters", p.totals(), store.Counters{Received: tenants, Delivered: tenants, Cost: tenants})
	}, func(s *setup) { s.commitLatency = 1500 * time.Millisecond })
}
