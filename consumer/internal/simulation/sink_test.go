package simulation

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

var (
	errFailed   = errors.New("status 500")
	errBusy     = &sinks.BusyError{Err: errors.New("status 503")}
	errRejected = &sinks.RejectedError{Err: errors.New("status 400")}
)

func accept(*sinks.Message) (time.Duration, error) { return time.Millisecond, nil }

func hang(*sinks.Message) (time.Duration, error) { return time.Hour, nil }

// failing answers err to the messages that fails picks.
func failing(err error, fails func(m *sinks.Message) bool) func(*sinks.Message) (time.Duration, error) {
	return func(m *sinks.Message) (time.Duration, error) {
		if fails(m) {
			return time.Millisecond, err
		}
		return time.Millisecond, nil
	}
}

func (p *pool) countRequests() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.requests)
}

func TestConcurrencyOneKeepsOrderThroughRetries(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Concurrency: new(1)})
		p.setAnswer(failing(errFailed, func(m *sinks.Message) bool { return idOf(m.Body) == 2 && m.Attempt < 4 }))
		p.work(1)
		p.send("acme", 10)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 2, 2)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 10, 10)
		p.wantInOrder("acme")
	})
}

func TestABadMessageDoesNotHoldUpItsLane(t *testing.T) {
	t.Parallel()
	story(t, "50/s", func(p *pool) {
		p.setAnswer(failing(errFailed, func(m *sinks.Message) bool { return idOf(m.Body)%100 == 0 }))
		w := p.work(1)[0]
		p.send("acme", 1000)
		time.Sleep(21 * time.Second)
		p.wantDelivered("acme", 990, 990)
		w.stop() // attempts are handed over
		p.work(1)
		time.Sleep(6 * time.Minute)
		want(p, "requests", p.countRequests(), 990+10*10)
		dead := p.deadLetters()
		want(p, "dead letters", len(dead), 10)
		want(p, "attempts", dead[0].Attempts, 10)
	})
}

// Ten attempts have 243 s of waits between them, each give or take a quarter.
func TestAFailingMessageIsADeadLetterAfterAboutFourMinutes(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setAnswer(failing(errFailed, func(*sinks.Message) bool { return true }))
		p.work(1)
		p.send("acme", 1)
		time.Sleep(3 * time.Minute)
		want(p, "dead letters", len(p.deadLetters()), 0)
		time.Sleep(125 * time.Second)
		want(p, "dead letters", len(p.deadLetters()), 1)
	})
}

func TestAHangingRequestFreesItsSlotAtTheTimeOut(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setAnswer(hang)
		p.work(1)
		p.send("hung", 1)
		time.Sleep(time.Second)
		p.setAnswer(accept)
		p.send("well", 1)
		freeIn := p.engine.SinkTimeout - time.Second
		wantBetween(p, "the wait for the only slot", p.longestWait(observe(time.Minute, "well")), freeIn, freeIn+noWait)
	}, func(s *setup) { s.engine.Slots, s.engine.MaxCalls = 1, 1 })
}

func TestARejectedMessageIsADeadLetterAndReplaysAtTheTail(t *testing.T) {
	t.Parallel()
	story(t, "1/s", func(p *pool) {
		p.setAnswer(failing(errRejected, func(m *sinks.Message) bool { return idOf(m.Body) == 0 }))
		p.work(2)
		p.send("acme", 10)
		time.Sleep(time.Second)
		want(p, "the reason", p.deadLetters()[0].Reason, "status 400")
		p.setAnswer(accept)
		_, err := p.store.ReplayDeadLetters(t.Context(), store.DeadFilter{})
		p.must(err)
		time.Sleep(10 * time.Second)
		delivered := p.delivered("acme")
		want(p, "the last delivery", delivered[len(delivered)-1].id, 0)
		want(p, "whether the key is new", delivered[len(delivered)-1].key != p.requests[0].key, true)
		want(p, "dead letters", len(p.deadLetters()), 0)
	})
}

func TestRetryAfterIsObeyedAcrossAHandOver(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		w := p.work(1)[0]
		p.setAnswer(failing(&sinks.BusyError{Err: errFailed, RetryAfter: 30 * time.Second}, func(*sinks.Message) bool { return true }))
		p.send("acme", 50)
		time.Sleep(time.Second)
		p.setAnswer(accept)
		w.stop()
		p.startWorker()
		time.Sleep(28 * time.Second)
		p.wantDelivered("acme", 0, 0)
		time.Sleep(2 * time.Second)
		p.wantDelivered("acme", 50, 50)
		want(p, "the attempt", p.delivered("acme")[0].attempt, 1)
	})
}

func TestASinkThatIsDownGetsOnlyProbesAndMakesNoDeadLetters(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		w := p.work(1)[0]
		p.setAnswer(failing(errBusy, func(*sinks.Message) bool { return true }))
		for i := range 10 {
			p.send(fmt.Sprint("t", i), 500)
		}
		time.Sleep(time.Minute)
		before := p.countRequests()
		time.Sleep(time.Minute)
		if probes := p.countRequests() - before; probes < 90 || probes > 160 {
			t.Errorf("10 tenants made %d probes in a minute", probes)
		}
		if problems := w.problems(); !strings.Contains(problems, "503") {
			t.Errorf("the problems are %q", problems)
		}
		p.setAnswer(accept)
		time.Sleep(12 * time.Second)
		for i := range 10 {
			p.wantDelivered(fmt.Sprint("t", i), 500, 500)
		}
		want(p, "dead letters", len(p.deadLetters()), 0)
		want(p, "problems", w.problems(), "")
	})
}

func TestSlotsAreSharedByWeight(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.setRule(policy.Tenant, "heavy", policy.Settings{Weight: new(3)})
		p.setAnswer(func(*sinks.Message) (time.Duration, error) {
			return 50*time.Millisecond + time.Duration(p.random.IntN(100))*time.Millisecond, nil
		})
		p.work(1)
		p.send("heavy", 5000)
		p.send("light", 5000)
		time.Sleep(20 * time.Second)
		p.wantDelivered("heavy", 1950, 2250)
		p.wantDelivered("light", 630, 800)
	}, func(s *setup) { s.engine.Slots, s.engine.MaxCalls = 16, 16 })
}

func TestABatchThatFailsMidwayKeepsOrder(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.setAnswer(failing(errFailed, func(m *sinks.Message) bool { return idOf(m.Body)%70 == 5 && m.Attempt == 1 }))
		p.work(1)
		p.send("acme", 500)
		time.Sleep(15 * time.Second)
		p.wantDelivered("acme", 500, 500)
		p.wantInOrder("acme")
	}, func(s *setup) { s.batches = true })
}

func TestOneRefusalDoesNotQueueALaneBehindHangingProbes(t *testing.T) {
	t.Parallel()
	story(t, "20/s", func(p *pool) {
		var refuse atomic.Bool
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant != "well" {
				return time.Hour, nil
			}
			if refuse.CompareAndSwap(true, false) {
				return time.Millisecond, errBusy
			}
			return time.Millisecond, nil
		})
		p.work(1)
		for i := range 140 {
			p.send(fmt.Sprint("hung", i), 5)
		}
		time.Sleep(65 * time.Second)
		p.send("well", 10)
		time.Sleep(time.Second)
		p.wantDelivered("well", 10, 10)
		refuse.Store(true)
		p.send("well", 10)
		time.Sleep(time.Second)
		p.wantDelivered("well", 20, 20)
	})
}

func TestHangingLargeMessagesLeaveMemoryForOthers(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant == "well" {
				return accept(m)
			}
			return hang(m)
		})
		p.work(1)
		for i := range 12 {
			for range 16 {
				p.publish(sent{tenant: fmt.Sprint("hung", i)}, 20<<10)
			}
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(time.Second)
		p.send("well", 1)
		time.Sleep(2 * time.Second)
		p.wantDelivered("well", 1, 1)
	}, func(s *setup) { s.engine.Buffer = 6 << 20 })
}

func TestAWorkerThatIsMerelyBehindDefersNothing(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		// A batch takes 5 ms a message, so 32 slots send 6,400 a second.
		var tenant string
		var at time.Time
		var latency time.Duration
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant != tenant || !at.Equal(time.Now()) {
				tenant, at, latency = m.Tenant, time.Now(), 0
			}
			latency += 5 * time.Millisecond
			return latency, nil
		})
		p.work(1)
		for i := range 30000 {
			p.send(fmt.Sprint("t", i%200), 1)
		}
		time.Sleep(7 * time.Second)
		totals := p.totals()
		want(p, "delivered and deferred", [2]int64{totals.Delivered, totals.Deferred}, [2]int64{30000, 0})
	}, func(s *setup) { s.batches, s.engine.Slots, s.engine.MaxCalls = true, 32, 32 })
}
