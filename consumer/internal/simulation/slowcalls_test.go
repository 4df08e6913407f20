package simulation

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/sinks"
)

func drainFor(d time.Duration) func(*setup) { return func(s *setup) { s.engine.DrainTimeout = d } }

// slowly has the calls of all tenants but the quick ones take 20 to 28 s.
func slowly(quick []string, err error) func(*sinks.Message) (time.Duration, error) {
	return func(m *sinks.Message) (time.Duration, error) {
		if slices.Contains(quick, m.Tenant) {
			return time.Millisecond, nil
		}
		return 20*time.Second + time.Duration(idOf(m.Body)%9)*time.Second, err
	}
}

// mostAtOnce is the most requests that were in flight together, among those that counts picks.
func (p *pool) mostAtOnce(counts func(r request) bool) (most int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var ends []time.Time
	for _, r := range p.requests {
		if counts(r) {
			ends = append(slices.DeleteFunc(ends, func(end time.Time) bool { return !end.After(r.at) }), r.answered)
			most = max(most, len(ends))
		}
	}
	return most
}

func TestPromiseAHandOverDuringSlowCallsRepeatsNoneAndStallsNoBystander(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(p *pool, workers []*worker){
		"a worker is added": func(p *pool, _ []*worker) { p.work(1) },
		"one is stopped":    func(_ *pool, workers []*worker) { workers[0].stop() },
		"both are replaced at once": func(p *pool, workers []*worker) {
			for _, w := range workers {
				p.work(1)
				w.cancel()
				time.Sleep(2 * time.Second)
			}
		},
	} {
		for _, concurrency := range []int{1, 3} {
			t.Run(fmt.Sprint(name, " ", concurrency), func(t *testing.T) {
				story(t, "10/s", func(p *pool) {
					p.setRule(policy.Pattern, "slow*", policy.Settings{Concurrency: &concurrency})
					slow, quick := names("slow", 20), []string{p.tenantOn(0), p.tenantOn(1), p.tenantOn(2), p.tenantOn(3)}
					p.setAnswer(slowly(quick, nil))
					workers := p.work(2)
					p.dump(5*concurrency, slow...)
					end := p.trickle(200*time.Millisecond, quick...)
					time.Sleep(35 * time.Second) // the second calls come from the delay log
					scope := observe(0, quick...)
					change(p, workers)
					time.Sleep(2 * time.Minute)
					scope.To = time.Now()
					end()
					time.Sleep(time.Second)
					wantAtMost(p, "a bystander's wait", p.longestWait(scope), time.Second)
					p.wantEachOnceInOrder()
					want(p, "requests", p.countRequests(), len(p.published))
					want(p, "receipts", len(p.receipts), len(p.published))
					want(p, "what counts as delivered", p.totals().Delivered, int64(len(p.published)))
					for _, tenant := range slow {
						want(p, "calls at once", p.mostAtOnce(func(r request) bool { return r.tenant == tenant }), concurrency)
					}
					for _, w := range p.view().Workers {
						want(p, "loans left", len(w.Status.Loans), 0)
					}
				}, drainFor(time.Minute), withReceipts)
			})
		}
	}
}

func TestALentCallIsMadeAgainIfItsWorkerDiesOrCutsItOff(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*worker){"dies": (*worker).crash, "cuts it off": (*worker).stop} {
		t.Run(name, func(t *testing.T) {
			story(t, "10/s", func(p *pool) {
				p.setRule(policy.Default, "", policy.Settings{Concurrency: new(1)})
				p.setAnswer(slowly(nil, nil))
				first := p.work(1)[0]
				p.dump(2, names("slow", 8)...)
				time.Sleep(time.Second)
				p.work(1)
				want(p, "whether calls are lent", len(p.view().Workers[0].Status.Loans) > 0, true)
				want(p, "requests meanwhile", p.countRequests(), 8)
				end(first)
				time.Sleep(80 * time.Second)
				want(p, "requests", p.countRequests(), 8+16)
				want(p, "what counts as delivered", p.totals().Delivered, 16)
			}, drainFor(3*time.Second))
		})
	}
}

func TestALentCallIsSettledAndItsStatedWaitObeyed(t *testing.T) {
	t.Parallel()
	story(t, "100/day fixed", func(p *pool) {
		p.setRule(policy.Tenant, "cheap", policy.Settings{Concurrency: new(1)})
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant == "busy" {
				return 10 * time.Second, status(429, time.Minute)
			}
			return 10 * time.Second, reply{nil, delivery.Answer{Cost: 10, Settled: true}}
		})
		first := p.work(1)[0]
		p.send("busy", 1)
		p.publish(sent{tenant: "cheap", cost: 90}, 0)
		p.publish(sent{tenant: "cheap", cost: 90}, 0)
		time.Sleep(time.Second)
		p.work(1)
		first.stop()
		p.setAnswer(accept)
		time.Sleep(55 * time.Second)
		p.wantDelivered("cheap", 2, 2)
		p.wantDelivered("busy", 0, 0)
		time.Sleep(6 * time.Second)
		p.wantDelivered("busy", 1, 1)
	}, oneShard, drainFor(time.Minute))
}

func TestALoanEndsThoughAnEarlierMessageOfItsLaneWaits(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if idOf(m.Body) == 0 {
				return time.Millisecond, errFailed
			}
			return 5 * time.Second, nil
		})
		first := p.work(1)[0]
		p.send("acme", 4)
		time.Sleep(100 * time.Millisecond)
		p.pause("acme", true)
		p.work(1)
		began := time.Now()
		first.stop()
		wantAtMost(p, "the time to stop", time.Since(began), 5*time.Second)
		want(p, "what counts as delivered", p.totals().Delivered, 3)
	}, oneShard, drainFor(time.Minute))
}

// The second may be stopped before the first has lent its calls, before it has taken them on, or after.
func TestTheLastWorkersFinishTheirCallsThemselves(t *testing.T) {
	t.Parallel()
	for apart := 100 * time.Millisecond; apart < 1500*time.Millisecond; apart += 110 * time.Millisecond {
		t.Run(apart.String(), func(t *testing.T) {
			story(t, "10/s", func(p *pool) {
				p.setRule(policy.Default, "", policy.Settings{Concurrency: new(1)})
				p.setAnswer(slowly(nil, nil))
				workers := p.work(2)
				p.dump(2, names("slow", 20)...)
				time.Sleep(time.Second)
				began := time.Now()
				workers[0].cancel()
				time.Sleep(apart)
				workers[1].stop()
				<-workers[0].exited
				wantAtMost(p, "the time to stop", time.Since(began), 29*time.Second)
				want(p, "requests", p.countRequests(), 20)
				want(p, "what counts as delivered", p.totals().Delivered, 20)
				want(p, "the workers' errors", errors.Join(workers[0].err, workers[1].err), nil)
			}, drainFor(time.Minute))
		})
	}
}
