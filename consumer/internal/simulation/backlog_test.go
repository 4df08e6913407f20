package simulation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// onBoth runs a story on both kinds of broker.
func onBoth(t *testing.T, limit string, script func(p *pool), changes ...func(*setup)) {
	t.Run("like NATS", func(t *testing.T) { story(t, limit, script, changes...) })
	t.Run("like Kafka", func(t *testing.T) { story(t, limit, script, append(changes, likeKafka)...) })
}

func TestOnlyWhatMustWaitIsDeferredAndOnlyOnce(t *testing.T) {
	t.Parallel()
	onBoth(t, "10/s", func(p *pool) {
		p.work(1)
		p.send("acme", 1000)
		time.Sleep(10050 * time.Millisecond)
		p.wantDelivered("acme", 110, 110)
		want(p, "deferred", p.tenant("acme").Counters.Deferred, 980)
		want(p, "waiting on", p.tenant("acme").Status.WaitingOn, store.WaitingOnLimit)
		time.Sleep(100 * time.Second)
		p.wantDelivered("acme", 1000, 1000)
		want(p, "repeats", p.wantInOrder("acme"), 0)
		want(p, "counters", p.tenant("acme").Counters, store.Counters{Received: 1000, Delivered: 1000, Deferred: 980, Cost: 1000})
		want(p, "delay records", p.cluster.DelayRecords(), 0)
		want(p, "inbox records", p.cluster.InboxRecords(), 0)
	})
}

func TestALongWaitHoldsUpNobodyAndSurvivesARestart(t *testing.T) {
	t.Parallel()
	for _, end := range []func(*worker){(*worker).stop, (*worker).crash} {
		onBoth(t, "1/2s", func(p *pool) {
			p.setLimit("a", "1/min")
			w := p.work(1)[0]
			p.send("a", 2)
			for i := range 20 {
				p.send(fmt.Sprint("t", i), 2)
			}
			time.Sleep(2100 * time.Millisecond)
			for i := range 20 {
				p.wantDelivered(fmt.Sprint("t", i), 2, 2)
			}
			time.Sleep(time.Second)
			end(w)
			p.startWorker()
			time.Sleep(56800 * time.Millisecond)
			p.wantDelivered("a", 1, 1)
			time.Sleep(300 * time.Millisecond)
			p.wantDelivered("a", 2, 2)
		}, oneShard)
	}
}

func TestSteadyTrafficLeavesTheDelayLogAgain(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.work(1)
		p.send("acme", 600)
		var deferred int64
		for i := range 1500 {
			p.send("acme", 1)
			if time.Sleep(20 * time.Millisecond); i == 750 {
				deferred = p.tenant("acme").Counters.Deferred
			}
		}
		time.Sleep(time.Second)
		p.wantDelivered("acme", 2100, 2100)
		want(p, "deferred", p.tenant("acme").Counters.Deferred, deferred)
		p.wantInOrder("acme")
	})
}

func TestAPauseDefersWhatWasHeldAndKeepsItsPlace(t *testing.T) {
	t.Parallel()
	onBoth(t, "1/s", func(p *pool) {
		w := p.work(1)[0]
		p.send("acme", 5)
		time.Sleep(10 * time.Millisecond)
		p.pause("acme", true)
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 1, 1)
		status := p.tenant("acme").Status
		want(p, "backlog and held", [2]int64{status.Backlog, status.Held}, [2]int64{4, 0})
		want(p, "waiting on", status.WaitingOn, store.WaitingOnPause)
		want(p, "inbox records", p.cluster.InboxRecords(), 0)
		w.stop()
		p.work(1)
		p.pause("acme", false)
		time.Sleep(4 * time.Second)
		p.wantDelivered("acme", 5, 5)
		p.wantInOrder("acme")
	})
}

func TestARunSharesRecordsUnlessThePoolKeepsThemSingle(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		pack         bool
		format, most int
	}{"packed": {true, store.SecondFormat, 20}, "single": {false, store.FirstFormat, 1000}} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, "100/s", func(p *pool) {
				w := p.work(1)[0]
				p.pause("acme", true)
				time.Sleep(time.Second)
				p.send("acme", 1000)
				time.Sleep(2 * time.Second)
				want(p, "messages in the delay log", p.cluster.DelayMessages(), 1000)
				wantBetween(p, "its records", p.cluster.DelayRecords(), c.most/4, c.most)
				want(p, "the pool's format", p.view().Format, c.format)

				w.stop() // a worker reads both kinds, whichever it writes
				p.engine.Pack = !c.pack
				p.work(1)
				p.send("acme", 1000)
				p.pause("acme", false)
				time.Sleep(25 * time.Second)
				p.wantEachOnceInOrder()
				want(p, "records left", p.cluster.DelayRecords(), 0)
			}, func(s *setup) { s.engine.Pack = c.pack })
		})
	}
}

func TestAPausedTenantDoesNotPinAPartition(t *testing.T) {
	t.Parallel()
	story(t, "500/s", func(p *pool) {
		p.work(1)
		p.pause("slow", true)
		time.Sleep(time.Second)
		p.send("slow", 100)
		p.send("fast", 1500)
		most := 0
		for range 120 {
			p.send("fast", 500)
			time.Sleep(time.Second)
			most = max(most, p.cluster.DelayMessages())
		}
		if deferred := p.tenant("fast").Counters.Deferred; most > 12000 || deferred < 55000 {
			t.Errorf("the log held up to %d of %d deferred messages", most, deferred)
		}
		p.pause("slow", false)
		time.Sleep(10 * time.Second)
		p.wantDelivered("slow", 100, 100)
		p.wantDelivered("fast", 61500, 61500)
		p.wantInOrder("slow")
	}, oneShard, likeKafka, func(s *setup) { s.engine.DelayMaxBytes = 2 << 20 })
}

func TestAFullDelayLogStopsIntakeAndSaysSo(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		w := p.work(1)[0]
		p.pause("acme", true)
		time.Sleep(time.Second)
		p.send("acme", 10000)
		time.Sleep(10 * time.Second)
		if n := p.cluster.DelayMessages(); n < 1000 || n > 2500 {
			t.Errorf("the delay log has %d messages", n)
		}
		if problems := w.problems(); !strings.Contains(problems, "WEIR_DELAY_MAX_BYTES") {
			t.Errorf("the problems are %q", problems)
		}
		p.pause("acme", false)
		time.Sleep(102 * time.Second)
		p.wantDelivered("acme", 10000, 10000)
		want(p, "problems", w.problems(), "")
	}, func(s *setup) { s.engine.DelayMaxBytes = 200 << 10 })
}

func TestWhatOthersRemoveIsCountedAsLostAndNeverMisdelivered(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(p *pool){
		"purged":    func(p *pool) { p.cluster.PurgeDelay() },
		"recreated": func(p *pool) { p.cluster.RecreateDelay() },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, "10/s", func(p *pool) {
				p.work(1)
				p.pause("a", true)
				time.Sleep(time.Second)
				p.send("a", 100)
				time.Sleep(2 * time.Second)
				remove(p)
				p.send("b", 200)
				time.Sleep(2 * time.Second)
				p.pause("a", false)
				time.Sleep(30 * time.Second)
				p.wantDelivered("a", 0, 0)
				p.wantDelivered("b", 200, 200)
				want(p, "lost", p.tenant("a").Counters.Lost, 100)
				want(p, "backlog", p.tenant("a").Status.Backlog, 0)
			}, oneShard)
		})
	}
}

func TestAMessageTooLargeToWrapGoesByReference(t *testing.T) {
	t.Parallel()
	onBoth(t, "1/5s", func(p *pool) {
		w := p.work(1)[0]
		for range 3 {
			p.publish(sent{tenant: "acme"}, 4000)
		}
		time.Sleep(2 * time.Second)
		w.stop()
		p.work(1)
		time.Sleep(10 * time.Second)
		p.wantDelivered("acme", 3, 3)
		p.wantInOrder("acme")
	}, func(s *setup) { s.broker.MaxRecord = 4000 })
}

func (p *pool) order(o store.Order) store.Answer {
	p.t.Helper()
	id, err := p.store.PlaceOrder(p.t.Context(), o)
	p.must(err)
	time.Sleep(4 * time.Second)
	answer, err := p.store.Answer(p.t.Context(), id)
	p.must(err)
	return answer
}

func TestPeekShowsAndPurgeDropsWhatWaits(t *testing.T) {
	t.Parallel()
	onBoth(t, "1/h", func(p *pool) {
		p.work(2)
		p.send("acme", 5001)
		time.Sleep(2 * time.Second)
		messages, err := message.Unpack(p.order(store.Order{Kind: store.Peek, Tenant: "acme", Count: 300}).Messages)
		p.must(err)
		want(p, "peeked", len(messages), 300)
		for i, m := range messages {
			want(p, "a peeked message", idOf(m.Body), i+1)
		}
		want(p, "purged", p.order(store.Order{Kind: store.Purge, Tenant: "acme"}).Count, 5000)
		p.send("acme", 1)
		p.setLimit("acme", "10/s")
		time.Sleep(10 * time.Second)
		p.wantDelivered("acme", 2, 2)
		want(p, "dropped", p.tenant("acme").Counters.Dropped, 5000)
		want(p, "delay records", p.cluster.DelayRecords(), 0)
	})
}
