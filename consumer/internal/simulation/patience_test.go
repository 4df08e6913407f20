package simulation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

const day = 24 * time.Hour

func seconds(d time.Duration) *int64 { return new(int64(d / time.Second)) }

// forDays has a worker commit every 10 s. Four commits a second are most of what a virtual day costs.
func forDays(s *setup) {
	s.broker.Shards, s.commitLatency, s.engine.Info.TTL = 1, 10*time.Second, 5*time.Minute
}

// likeWebhooks sets the defaults of WEIR_SINK=webhooks.
func (p *pool) likeWebhooks() {
	p.setRule(policy.Default, "", policy.Settings{
		Limit: limits(p.t, "10/s"), MaxAttempts: new(policy.UnlimitedAttempts),
		MaxBackoffSeconds: seconds(15 * time.Minute), MaxAgeSeconds: seconds(3 * day), PauseAfterSeconds: seconds(5 * day),
	})
}

// pauses returns the receipts of the pauses that Weir has made.
func (p *pool) pauses() []receipt.Receipt {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.receipts), func(r receipt.Receipt) bool { return r.Outcome != receipt.Paused })
}

func TestPromiseAnEndpointThatIsDownForAWeekendGetsEveryEvent(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.likeWebhooks()
		down := map[string]func(*sinks.Message) (time.Duration, error){
			"closed": failing(errRefusedConnection, all), "503": failing(status(503, 0), all), "500": failing(status(500, 0), all), "hung": hang,
		}
		var tenants []string
		for how := range down {
			for _, concurrency := range []int{1, 16} {
				name := fmt.Sprint(how, " at ", concurrency)
				tenants = append(tenants, name)
				p.setRule(policy.Tenant, name, policy.Settings{URL: new("https://customer.example"), Concurrency: &concurrency})
			}
		}
		slices.Sort(tenants)
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) { return down[strings.Fields(m.Tenant)[0]](m) })
		w := p.startWorker()
		p.dump(50, tenants...)
		end := p.trickle(time.Hour, tenants...)
		for range 2 { // a deployment on each day
			time.Sleep(day)
			w.stop()
			w = p.startWorker()
		}
		time.Sleep(12*time.Hour - time.Minute)
		end()
		time.Sleep(time.Minute)
		want(p, "problems", w.problems(), "")
		for _, tenant := range tenants {
			wantBetween(p, "requests in 60 hours to "+tenant, len(p.requestsOf(tenant)), 60*3600/(900+30), 499)
		}
		p.setAnswer(accept)
		time.Sleep(16 * time.Minute)
		for _, tenant := range tenants {
			events := len(p.published) / len(tenants)
			if p.wantDelivered(tenant, events, events); strings.HasSuffix(tenant, " at 1") {
				p.wantInOrder(tenant)
			}
		}
		want(p, "dead letters", len(p.deadLetters()), 0)
	}, forDays, func(s *setup) { s.engine.NeedURL = true })
}

func TestAnEndpointThatKeepsFailingIsPausedAfterItsTime(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]func(*sinks.Message) (time.Duration, error){
		"closed": failing(errRefusedConnection, all), "503": failing(status(503, 0), all), "500": failing(status(500, 0), all), "hung": hang,
	} {
		for _, concurrency := range []int{1, 16} {
			t.Run(fmt.Sprint(name, " at ", concurrency), func(t *testing.T) {
				story(t, "10/s", func(p *pool) {
					p.setRule(policy.Tenant, "acme", policy.Settings{
						Concurrency: &concurrency, MaxBackoffSeconds: seconds(5 * time.Second), PauseAfterSeconds: seconds(time.Minute),
						MaxAttempts: new(policy.UnlimitedAttempts),
					})
					p.setAnswer(answer)
					w := p.work(1)[0]
					began := time.Now()
					p.send("acme", 20)
					time.Sleep(30 * time.Second)
					w.crash() // the time goes on with the next owner
					p.work(1)
					time.Sleep(40 * time.Second)
					if want(p, "pauses", len(p.pauses()), 1); t.Failed() {
						return
					}
					wantBetween(p, "the time to the pause", p.pauses()[0].StartedAt.Sub(began), time.Minute, 70*time.Second)
					want(p, "the cause", p.tenant("acme").Status.WaitingOn, store.WaitingOnPause)
					want(p, "requests while it is paused", p.requestsDuring(time.Minute), 0)

					p.pause("acme", false)
					wantAtLeast(p, "probes once it is resumed", p.requestsDuring(30*time.Second), 3)
					want(p, "pauses, since the time begins again", len(p.pauses()), 1)
					p.setAnswer(accept)
					time.Sleep(10 * time.Second)
					p.wantDelivered("acme", 20, 20)
				}, oneShard, withReceipts, func(s *setup) { s.engine.SinkTimeout = time.Second })
			})
		}
	}
}

func TestBadMessagesAmongDeliveriesPauseNobody(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setRule(policy.Pattern, "*", policy.Settings{PauseAfterSeconds: seconds(time.Minute), MaxAttempts: new(policy.UnlimitedAttempts)})
		codes := map[string]int{"a": 500, "b": 502}
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if id := idOf(m.Body); id/2 == 3 {
				return time.Millisecond, status(codes[m.Tenant], 0)
			}
			return accept(m)
		})
		p.work(1)
		p.dump(10, "a", "b")
		time.Sleep(5 * time.Minute) // in which only the bad ones are sent
		want(p, "pauses", len(p.pauses()), 0)
		want(p, "deliveries", p.totals().Delivered, 18)
	}, oneShard, withReceipts)
}

func TestAGoneEndpointIsPausedOnceTheStoreTakesTheRule(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setAnswer(failing(status(410, 0), func(m *sinks.Message) bool { return m.Tenant == "gone" }))
		p.breakCalls("EditRules", errLost)
		w := p.work(1)[0]
		p.dump(50, "gone", "well")
		time.Sleep(time.Second)
		wantBetween(p, "requests in 30 s without the rule", p.requestsDuring(30*time.Second), 3, 6)
		p.breakCalls("EditRules", nil)
		time.Sleep(10 * time.Second)
		w.crash()
		p.startWorker()
		want(p, "requests under the next owner", p.requestsDuring(time.Minute), 0)
		want(p, "pauses and dead letters", [2]int{len(p.pauses()), len(p.deadLetters())}, [2]int{1, 0})
		p.wantDelivered("well", 50, 50)
	}, oneShard, withReceipts)
}

func TestAWorkerIsReadyAgainWhenAPauseThatFailedIsNoLongerNeeded(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setAnswer(failing(status(410, 0), all))
		p.breakCalls("EditRules", errLost)
		w := p.work(1)[0]
		p.send("acme", 5)
		time.Sleep(30 * time.Second)
		p.setAnswer(accept)
		p.breakCalls("EditRules", nil)
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 5, 5)
		want(p, "problems", w.problems(), "")
	}, oneShard)
}

func TestPromiseNothingIsSentPastItsTimeToLive(t *testing.T) {
	t.Parallel()
	const ttl = 30 * time.Second
	for name, hold := range map[string]func(p *pool){
		"the limit": func(*pool) {},
		"a pause":   func(p *pool) { p.pause("acme", true) },
		"the sink":  func(p *pool) { p.setAnswer(failing(status(503, time.Hour), all)) },
		"retries": func(p *pool) {
			p.setAnswer(failing(errFailed, func(m *sinks.Message) bool { return idOf(m.Body)%4 == 0 }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, "1/s burst=1", func(p *pool) {
				p.setRule(policy.Tenant, "acme", policy.Settings{TTLSeconds: seconds(ttl)})
				hold(p)
				// The time counts from publishing, so what it spends in the source is gone.
				p.send("acme", 5)
				time.Sleep(ttl + time.Second)
				p.send("acme", 100)
				published := time.Now()
				time.Sleep(10 * time.Second)
				w := p.work(1)[0]
				time.Sleep(5 * time.Second)
				w.stop()
				p.startWorker()
				time.Sleep(time.Until(published.Add(ttl - time.Second)))
				for id := range p.deadIDs() {
					want(p, "whether a dead letter was too old", id < 5, true)
				}
				time.Sleep(2 * time.Second)
				sent := p.requestsOf("acme")
				for _, r := range sent {
					if age := r.at.Sub(p.published[r.id].at); age > ttl+clockJitter {
						t.Errorf("message %d was sent at the age of %s", r.id, age)
					}
				}
				if name == "the limit" {
					wantBetween(p, "sends in the 20 s that were left", len(sent), 18, 21)
				}
				// A message in the delay log is found to be too old at the latest when its time has passed since it was read.
				time.Sleep(11 * time.Second)
				totals := p.totals()
				want(p, "messages that have ended", totals.Delivered+totals.Dead, 105)
				want(p, "requests since", len(p.requestsOf("acme")), len(sent))
				want(p, "whether the reason names it", strings.Contains(p.deadLetters()[0].Reason, "time to live"), true)
				want(p, "messages with a receipt", len(p.outcomes()), 105)
			}, oneShard, withReceipts)
		})
	}
}
