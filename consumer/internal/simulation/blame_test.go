package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

// status is what the HTTP sink makes of an answer, with the wait that it states.
func status(code int, wait time.Duration) error {
	r := reply{fmt.Errorf("status %d", code), delivery.Answer{Status: code, Wait: wait}}
	switch code {
	case 400:
		r.err, r.Presumed = &sinks.RejectedError{Err: r.err}, true
	case 410:
		r.Gone = true
	case 429, 502, 503:
		r.err = &sinks.BusyError{Err: r.err, RetryAfter: wait}
	}
	return r
}

var errRefusedConnection = reply{&sinks.BusyError{Err: errors.New("connection refused")}, delivery.Answer{Unsent: true}}

func all(*sinks.Message) bool { return true }

func (p *pool) deadIDs() map[int]bool {
	ids := map[int]bool{}
	for _, ref := range p.seen().Dead {
		ids[idOf([]byte(ref.ID))] = true
	}
	return ids
}

func (p *pool) requestsDuring(d time.Duration) int {
	before := p.countRequests()
	time.Sleep(d)
	return p.countRequests() - before
}

func TestProbesMovePastBadMessages(t *testing.T) {
	t.Parallel()
	for _, code := range []int{429, 500, 502} {
		for bad, within := range map[int]time.Duration{1: 3 * time.Second, 20: 2 * time.Minute, 200: 3 * time.Hour} {
			t.Run(fmt.Sprint(bad, " with ", code), func(t *testing.T) {
				story(t, "10/s", func(p *pool) {
					p.setAnswer(failing(status(code, 0), func(m *sinks.Message) bool { return idOf(m.Body) < bad }))
					p.work(1)
					p.send("acme", bad+20)
					for end := time.Now().Add(within); len(p.delivered("acme")) < 20 && time.Now().Before(end); {
						time.Sleep(time.Second)
					}
					time.Sleep(time.Duration(bad/10) * time.Second)
					p.wantDelivered("acme", 20, 20)
					time.Sleep(10 * time.Minute)
					want(p, "dead letters", len(p.deadLetters()), bad)
				})
			})
		}
	}
}

func TestPromiseOnlyTheBadMessagesAreDeadLetters(t *testing.T) {
	t.Parallel()
	refusals := []error{status(502, 0), status(429, 0), status(429, time.Second), status(500, 0)}
	for _, scope := range []delivery.Scope{delivery.ScopeTenant, delivery.ScopePool} {
		t.Run(string(scope), func(t *testing.T) {
			story(t, "50/s", func(p *pool) {
				p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
					if id := idOf(m.Body); id%100 == 37 {
						return 5 * time.Millisecond, refusals[id/100%len(refusals)]
					}
					return 50 * time.Millisecond, nil
				})
				workers := p.work(3)
				for _, tenant := range names("t", 10) {
					p.send(tenant, 500)
				}
				time.Sleep(time.Minute)
				want(p, "deliveries", p.totals().Delivered, 4950)
				workers[0].stop()
				time.Sleep(5 * time.Minute)
				dead := p.deadIDs()
				want(p, "dead letters", len(dead), 50)
				for id := range dead {
					want(p, "the last digits of a dead letter", id%100, 37)
				}
			}, func(s *setup) { s.engine.BusyScope = scope })
		})
	}
}

// secretLimit is an endpoint with a token bucket that Weir was not told of.
func secretLimit(every time.Duration, burst int, stated bool) func(*sinks.Message) (time.Duration, error) {
	var fullAt time.Time
	return func(*sinks.Message) (time.Duration, error) {
		owed := max(time.Until(fullAt), 0)
		wait := owed - time.Duration(burst-1)*every
		switch {
		case wait <= 0:
			fullAt = time.Now().Add(owed + every)
			return 30 * time.Millisecond, nil
		case stated:
			return time.Millisecond, status(429, wait.Truncate(time.Second)+time.Second)
		}
		return time.Millisecond, status(429, 0)
	}
}

func TestPromiseARealRateLimitMakesNoDeadLetters(t *testing.T) {
	t.Parallel()
	type answer = func(*sinks.Message) (time.Duration, error)
	atRandom := func(share float64) func(p *pool) answer {
		return func(p *pool) answer {
			return failing(status(429, 0), func(*sinks.Message) bool { return p.random.Float64() < share })
		}
	}
	endpoints := map[string]func(*pool) answer{"half at random": atRandom(0.5), "a fifth at random": atRandom(0.2)}
	for _, every := range []time.Duration{100 * time.Millisecond, time.Second, 5 * time.Second} {
		for _, burst := range []int{1, 50} {
			for _, stated := range []bool{false, true} {
				endpoints[fmt.Sprintf("one in %s, burst %d, stated %t", every, burst, stated)] = func(*pool) answer { return secretLimit(every, burst, stated) }
			}
		}
	}
	for name, endpoint := range endpoints {
		for _, scope := range []delivery.Scope{delivery.ScopeTenant, delivery.ScopePool} {
			t.Run(fmt.Sprint(name, ", ", scope), func(t *testing.T) {
				story(t, "20/s", func(p *pool) {
					p.setAnswer(endpoint(p))
					p.work(1)
					p.dump(100, "a", "b")
					for end := time.Now().Add(time.Hour); p.totals().Delivered+p.totals().Dead < 200 && time.Now().Before(end); {
						time.Sleep(5 * time.Second)
					}
					want(p, "deliveries", p.totals().Delivered, 200)
				}, oneShard, func(s *setup) { s.engine.BusyScope = scope })
			})
		}
	}
}

func TestAnEndpointThatRefusesEverythingKeepsItsBacklog(t *testing.T) {
	t.Parallel()
	for code, dead := range map[int]int{400: 9, 500: 0, 503: 0} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			story(t, "100/s", func(p *pool) {
				p.setAnswer(failing(status(code, 0), all))
				w := p.work(1)[0]
				began := time.Now()
				p.send("acme", 300)
				time.Sleep(5 * time.Minute)
				w.stop()
				p.work(1)
				time.Sleep(time.Minute)
				wantBetween(p, "probes in five minutes", p.requestsDuring(5*time.Minute), 48, 80)
				st := p.tenant("acme").Status
				wantBetween(p, "when it began to fail", st.FailingSince.Sub(began), 0, noWait)
				want(p, "the status, and the cause", fmt.Sprint(st.LastStatus, st.WaitingOn), fmt.Sprint(code, store.WaitingOnSink))
				p.setAnswer(accept)
				time.Sleep(12 * time.Second)
				want(p, "dead letters, from two owners", len(p.deadLetters()), dead)
				p.wantDelivered("acme", 300-dead, 300-dead)
				want(p, "whether it still fails", p.tenant("acme").Status.FailingSince.IsZero(), true)
			})
		})
	}
}

func TestANewOwnerBlamesNoMessageForAnOutageThatItInherits(t *testing.T) {
	t.Parallel()
	for _, scope := range []delivery.Scope{delivery.ScopeTenant, delivery.ScopePool} {
		t.Run(string(scope), func(t *testing.T) {
			story(t, "10/s", func(p *pool) {
				p.setAnswer(failing(status(500, 0), all))
				w := p.work(1)[0]
				p.send("acme", 1)
				time.Sleep(2 * time.Second) // two attempts
				p.setAnswer(failing(status(503, 0), all))
				w.stop()
				p.startWorker()
				time.Sleep(6 * time.Minute)
				p.setAnswer(accept)
				time.Sleep(7 * time.Second)
				p.wantDelivered("acme", 1, 1)
			}, oneShard, func(s *setup) { s.engine.BusyScope = scope })
		})
	}
}

func TestAMessageThatFailsAsAnOutageBeginsIsNotBlamedForIt(t *testing.T) {
	t.Parallel()
	for _, scope := range []delivery.Scope{delivery.ScopeTenant, delivery.ScopePool} {
		t.Run(string(scope), func(t *testing.T) {
			story(t, "10/s", func(p *pool) {
				p.work(1)
				p.send("acme", 5)
				time.Sleep(time.Second)
				p.setAnswer(failing(status(500, 0), all))
				p.send("acme", 1)
				time.Sleep(500 * time.Millisecond) // one attempt
				p.setAnswer(failing(status(503, 0), all))
				time.Sleep(6 * time.Minute)
				p.setAnswer(accept)
				time.Sleep(7 * time.Second)
				p.wantDelivered("acme", 6, 6)
			}, func(s *setup) { s.engine.BusyScope = scope })
		})
	}
}

func TestAWaitEndsWhenItsCauseChanges(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*pool){
		"a new URL":    func(p *pool) { p.setRule(policy.Tenant, "acme", policy.Settings{URL: new("https://acme.example/new")}) },
		"a new secret": func(p *pool) { p.setRule(policy.Tenant, "acme", policy.Settings{Secrets: []string{"whsec_c2VjcmV0"}}) },
		"a new header": func(p *pool) { p.setRule(policy.Tenant, "acme", policy.Settings{Headers: map[string]string{"A": "b"}}) },
		"an order":     func(p *pool) { p.order(store.Order{Kind: store.Wake, Tenant: "acme"}) },
	} {
		for _, code := range []int{429, 500} {
			t.Run(fmt.Sprint(name, " after ", code), func(t *testing.T) {
				story(t, "100/s", func(p *pool) {
					p.setAnswer(failing(status(code, time.Hour), all))
					p.work(1)
					p.send("acme", 30)
					time.Sleep(time.Second)
					p.setAnswer(accept)
					want(p, "requests while it waits", p.requestsDuring(time.Minute), 0)
					change(p)
					time.Sleep(time.Second)
					p.wantDelivered("acme", 30, 30)
				})
			})
		}
	}
}

func TestAStrictLaneShowsWhatBlocksItUntilThatIsSkipped(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Concurrency: new(1)})
		p.setAnswer(failing(status(502, 0), func(m *sinks.Message) bool { return idOf(m.Body) == 3 }))
		w := p.work(1)[0]
		p.send("acme", 10)
		p.send("well", 500)
		time.Sleep(time.Second)
		want(p, "what a skip takes from a healthy tenant", p.order(store.Order{Kind: store.Skip, Tenant: "well"}).Count, 0)
		time.Sleep(10 * time.Minute)
		w.stop()
		p.work(1)
		p.wantDelivered("acme", 3, 3)
		want(p, "the blocker", p.tenant("acme").Status.Blocker, p.requestsOf("acme")[3].key)
		want(p, "what a skip takes", p.order(store.Order{Kind: store.Skip, Tenant: "acme"}).Count, 1)
		time.Sleep(time.Second)
		p.wantDelivered("acme", 9, 9)
		p.wantInOrder("acme")
		want(p, "the dead letters", fmt.Sprint(p.deadIDs(), p.deadLetters()[0].Reason), "map[3:true]skipped by an operator")
	})
}

func TestANewOwnerCanSkipTheBlockerOfALaneWhoseTurnIsFarOff(t *testing.T) {
	t.Parallel()
	for _, code := range []int{500, 502} {
		for _, paused := range []bool{false, true} {
			t.Run(fmt.Sprint(code, paused), func(t *testing.T) {
				story(t, "1/min", func(p *pool) {
					p.setRule(policy.Tenant, "acme", policy.Settings{Concurrency: new(1)})
					p.setAnswer(failing(status(code, 0), func(m *sinks.Message) bool { return idOf(m.Body) == 1 }))
					w := p.work(1)[0]
					p.send("acme", 5)
					time.Sleep(150 * time.Second)
					p.pause("acme", paused)
					w.stop()
					p.work(1)
					want(p, "what a skip takes", p.order(store.Order{Kind: store.Skip, Tenant: "acme"}).Count, 1)
					time.Sleep(time.Second)
					want(p, "the dead letters", fmt.Sprint(p.deadIDs()), "map[1:true]")
				})
			})
		}
	}
}

func TestADeadSinkGetsAFewProbesHoweverManyWait(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setAnswer(failing(errRefusedConnection, all))
		p.work(1)
		p.dump(2, names("t", 1000)...)
		time.Sleep(15 * time.Second)
		wantBetween(p, "probes in a minute", p.requestsDuring(time.Minute), 100, 121)
		want(p, "what a tenant waits on", p.tenant("t7").Status.WaitingOn, store.WaitingOnSink)
		p.setAnswer(accept)
		time.Sleep(8 * time.Second)
		want(p, "deliveries", p.totals().Delivered, 2000)
	})
}

func TestTenantsOwnEndpointsSayNothingOfTheWorker(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setRule(policy.Pattern, "t*", policy.Settings{URL: new("https://customer.example")})
		p.setAnswer(failing(status(503, 0), all))
		w := p.work(1)[0]
		p.dump(2, names("t", 5)...)
		time.Sleep(time.Minute)
		want(p, "problems", w.problems(), "")
		p.dump(2, names("shared", 3)...)
		time.Sleep(20 * time.Second)
		want(p, "whether the pool's sink is a problem", strings.Contains(w.problems(), "503"), true)
	})
}

func TestPromiseAThousandHangingEndpointsDelayNobodyElse(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setRule(policy.Pattern, "hung*", policy.Settings{URL: new("https://customer.example")})
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant[0] == 'h' {
				return hang(m)
			}
			return 50 * time.Millisecond, nil
		})
		p.work(1)
		well := names("well", 50)
		end := p.trickle(500*time.Millisecond, well...)
		p.dump(5, names("hung", 1000)...)
		first := observe(2*time.Second, well...)
		later := observe(70*time.Second, well...) // past two rounds of time-outs
		wantBetween(p, "calls in flight", p.view().Workers[0].Status.SlotsUsed, 900, p.engine.MaxCalls)
		end()
		time.Sleep(time.Second)
		wantAtMost(p, "the longest wait as they begin to hang", p.longestWait(first), time.Second)
		wantAtMost(p, "the longest wait after that", p.longestWait(later), 250*time.Millisecond)
	})
}

func TestPromiseAnAccountThatIsBusyGetsOneProbeAtATime(t *testing.T) {
	t.Parallel()
	story(t, "5/s", func(p *pool) {
		p.answerIn(200 * time.Millisecond)
		p.work(3)
		tenants := names("t", 60)
		p.dump(150, tenants...)
		time.Sleep(5 * time.Second)
		open := time.Now().Add(20 * time.Second)
		p.setAnswer(func(*sinks.Message) (time.Duration, error) {
			return 10 * time.Millisecond, status(429, time.Until(open))
		})
		wantBetween(p, "requests before the first refusals have come back", p.requestsDuring(time.Second), 1, len(tenants))
		want(p, "requests until the time is up", p.requestsDuring(time.Until(open)-time.Millisecond), 0)
		want(p, "what a tenant waits on", p.tenant("t7").Status.WaitingOn, store.WaitingOnSink)

		// It is still busy, and no longer says for how long: one probe for each backoff.
		p.setAnswer(failing(status(503, 0), all))
		wantBetween(p, "probes in a minute", p.requestsDuring(time.Minute), 12, 22)
		p.answerIn(200 * time.Millisecond)
		time.Sleep(7 * time.Second)
		wantAtLeast(p, "requests in two seconds, once it takes them", p.requestsDuring(2*time.Second), 2*5*len(tenants)*9/10)
		time.Sleep(30 * time.Second)
		want(p, "deliveries", p.totals().Delivered, 150*int64(len(tenants)))
	}, func(s *setup) { s.engine.BusyScope = delivery.ScopePool })
}

func TestAnAccountsWaitOutlastsARestartOfEveryWorker(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		w := p.work(1)[0]
		p.setAnswer(failing(status(429, time.Minute), all))
		p.send("told", 1)
		time.Sleep(time.Second)
		w.stop()
		p.answerIn(time.Millisecond)
		p.work(1)
		p.dump(1, names("t", 20)...)
		want(p, "requests until the time is up", p.requestsDuring(55*time.Second), 0)
		time.Sleep(20 * time.Second)
		want(p, "deliveries", p.totals().Delivered, 21)
	}, func(s *setup) { s.engine.BusyScope = delivery.ScopePool })
}

func TestAMessageThatIsAlwaysBusyKeepsNoOtherWorkerFromTheAccount(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.work(2)
		poisoned := p.tenantOn(0)
		p.setAnswer(failing(status(429, 0), func(m *sinks.Message) bool { return m.Tenant == poisoned }))
		p.send(poisoned, 1)
		time.Sleep(time.Minute)
		owners := p.view().Shards
		other := p.tenantOn(slices.IndexFunc(owners, func(row store.ShardRow) bool { return row.Owner != owners[0].Owner }))
		p.send(other, 10)
		time.Sleep(2 * time.Minute)
		p.wantDelivered(other, 10, 10)
	}, func(s *setup) { s.engine.BusyScope = delivery.ScopePool })
}
