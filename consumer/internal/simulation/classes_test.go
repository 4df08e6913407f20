package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/sinks"
)

func withClasses(s *setup) { s.classifies = true }

func (p *pool) sendClass(tenant, class string, n int) {
	for range n {
		p.publish(sent{tenant: tenant, class: class}, 0)
	}
}

// setClass makes a rule for that class of every tenant.
func (p *pool) setClass(class string, s policy.Settings) {
	p.t.Helper()
	p.edit(policy.Rule{Key: policy.Key{Kind: policy.Default, Class: class}, Settings: s})
}

func (p *pool) message(id int) sent {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.published[id]
}

// deliveredOf is like delivered, for the messages that were published with that class.
func (p *pool) deliveredOf(tenant, class string) []request {
	return slices.DeleteFunc(p.delivered(tenant), func(r request) bool { return p.message(r.id).class != class })
}

// wantClassesInOrder checks that the first deliveries of each class rise, and counts the repeats.
func (p *pool) wantClassesInOrder(tenant string) (repeats int) {
	p.t.Helper()
	last, seen := map[string]int{}, map[int]bool{}
	for _, r := range p.delivered(tenant) {
		switch class := p.message(r.id).class; {
		case seen[r.id]:
			repeats++
		case r.id < last[class]:
			p.t.Fatalf("%q: message %d came after %d", class, r.id, last[class])
		default:
			last[class], seen[r.id] = r.id, true
		}
	}
	return repeats
}

func (p *pool) class(tenant, class string) store.Tenant {
	p.t.Helper()
	rows, err := p.store.Classes(p.t.Context(), tenant)
	p.must(err)
	i := slices.IndexFunc(rows, func(row store.Tenant) bool { return row.Class == class })
	if i < 0 {
		p.t.Fatalf("%q has no class %q", tenant, class)
	}
	return rows[i]
}

func TestPromiseCodesPassCampaignsInsideTheTenantsLimit(t *testing.T) {
	t.Parallel()
	onBoth(t, "20/s", func(p *pool) {
		p.setClass("otp", policy.Settings{Priority: new(9)})
		p.answerIn(30 * time.Millisecond)
		p.work(3)
		p.sendClass("acme", "spring", 5000)
		p.sendClass("acme", "summer", 5000)
		time.Sleep(2 * time.Second)
		lead := func() int { return len(p.deliveredOf("acme", "spring")) - len(p.deliveredOf("acme", "summer")) }
		scope, burst := observe(0, "acme"), lead()
		for range 100 {
			p.sendClass("acme", "otp", 1)
			time.Sleep(310 * time.Millisecond)
		}
		scope.To = time.Now()
		p.wantUsed(bucket(20, 20), scope)
		var longest time.Duration
		codes := p.deliveredOf("acme", "otp")
		for _, r := range codes {
			longest = max(longest, r.at.Sub(p.message(r.id).at))
		}
		want(p, "codes", len(codes), 100)
		wantAtMost(p, "a code's wait", longest, 100*time.Millisecond)
		wantBetween(p, "the first campaign's lead since its burst", lead()-burst, -1, 1)

		purged := p.order(store.Order{Kind: store.Purge, Tenant: "acme", Class: "spring"}).Count
		spring, summer := len(p.deliveredOf("acme", "spring")), len(p.deliveredOf("acme", "summer"))
		want(p, "delivered and purged", int64(spring)+purged, 5000)
		time.Sleep(10 * time.Second)
		want(p, "deliveries of the purged campaign", len(p.deliveredOf("acme", "spring")), spring)
		wantBetween(p, "deliveries of the other", len(p.deliveredOf("acme", "summer"))-summer, 199, 201)
		want(p, "repeats", p.wantClassesInOrder("acme"), 0)
		p.wantKept(bucket(20, 20), checker.Scope{})

		p.pause("acme", true)
		time.Sleep(25 * time.Second)
		tenant, row := p.tenant("acme"), p.class("acme", "summer")
		want(p, "the class's deliveries", row.Counters.Delivered, int64(len(p.deliveredOf("acme", "summer"))))
		want(p, "the tenant's", tenant.Counters.Delivered, int64(len(p.delivered("acme"))))
		want(p, "the pool's counters", p.totals(), tenant.Counters)
		want(p, "the class's waiting messages", row.Status.Backlog+row.Status.Held, 5000-row.Counters.Delivered)
		want(p, "the tenant's", tenant.Status.Backlog+tenant.Status.Held, 5000-row.Counters.Delivered)
	}, withClasses)
}

func TestAClassThatWaitsForACauseOfItsOwnHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	for cause, hold := range map[store.WaitingOn]func(p *pool){
		store.WaitingOnLimit: func(p *pool) { p.setClass("held", policy.Settings{Limit: limits(p.t, "1/min"), Priority: new(9)}) },
		store.WaitingOnHours: func(p *pool) {
			p.setClass("held", policy.Settings{Hours: new(calendar.Hours("09:00-20:00")), Priority: new(9)})
		},
		store.WaitingOnPause: func(p *pool) { p.edit(policy.Rule{Key: policy.Key{Kind: policy.Pause, Name: "acme", Class: "held"}}) },
		store.WaitingOnSink: func(p *pool) {
			p.setAnswer(failing(status(429, time.Hour), func(m *sinks.Message) bool { return m.Class == "held" }))
		},
	} {
		t.Run(string(cause), func(t *testing.T) {
			story(t, "20/s", func(p *pool) {
				p.setClass("held", policy.Settings{Priority: new(9)})
				hold(p)
				p.work(2)
				p.sendClass("acme", "held", 1000)
				p.sendClass("acme", "", 1000)
				time.Sleep(2 * time.Second)
				p.wantUsed(bucket(20, 20), observe(25*time.Second))
				wantAtMost(p, "deliveries of the held class", len(p.deliveredOf("acme", "held")), 1)
				want(p, "what it waits on", p.class("acme", "held").Status.WaitingOn, cause)
			}, withClasses)
		})
	}
}

func TestQuotasOfATenantAndItsClassesOutlastHandOversAndCrashes(t *testing.T) {
	t.Parallel()
	onBoth(t, "20/s + 1000/day fixed", func(p *pool) {
		p.setClass("campaign-*", policy.Settings{Limit: limits(p.t, "200/day fixed")})
		p.work(2)
		for _, class := range []string{"campaign-a", "campaign-b", "news", ""} {
			p.sendClass("acme", class, 1000)
		}
		for _, end := range []func(*worker){(*worker).stop, (*worker).crash, (*worker).stop} {
			time.Sleep(8 * time.Second)
			end(p.owner("acme"))
			p.work(1)
			time.Sleep(12 * time.Second)
		}
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 960, 1000) // a crash may forfeit 4%
		for _, class := range []string{"campaign-a", "campaign-b"} {
			wantBetween(p, class, len(p.deliveredOf("acme", class)), 192, 200)
		}
		p.wantClassesInOrder("acme")
		p.wantKept(bucket(20, 20), checker.Scope{})
	}, withClasses)
}

func TestConcurrencyHoldsForEachClassAndForAllTogether(t *testing.T) {
	t.Parallel()
	story(t, "1000/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Concurrency: new(5)})
		p.setClass("narrow", policy.Settings{Concurrency: new(2), Priority: new(9)})
		p.answerIn(time.Second)
		p.work(1)
		for _, class := range []string{"narrow", "a", "b"} {
			p.sendClass("acme", class, 100)
		}
		time.Sleep(30 * time.Second)
		want(p, "the tenant's calls at once", p.mostAtOnce(func(request) bool { return true }), 5)
		want(p, "the class's", p.mostAtOnce(func(r request) bool { return p.published[r.id].class == "narrow" }), 2)
		p.wantDelivered("acme", 145, 150)
		wantBetween(p, "the class's deliveries", len(p.deliveredOf("acme", "narrow")), 58, 60)
	}, withClasses)
}

func TestACostlyClassIsNotStarvedByACheapOne(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.work(1)
		p.sendClass("acme", "cheap", 2000)
		for range 20 {
			p.publish(sent{tenant: "acme", class: "costly", cost: 100}, 0)
		}
		time.Sleep(23 * time.Second)
		want(p, "costly deliveries", len(p.deliveredOf("acme", "costly")), 20)
		p.wantKept(bucket(100, 100), checker.Scope{})
	}, withClasses)
}

func TestPromiseClassesPastAThousandShareALane(t *testing.T) {
	t.Parallel()
	story(t, "200/s", func(p *pool) {
		p.setClass("otp", policy.Settings{Priority: new(9)})
		p.pause("acme", true)
		first := p.work(1)[0]
		sendAll := func() {
			for _, class := range names("c", 1500) {
				p.sendClass("acme", class, 1)
			}
		}
		sendAll()
		sendAll()
		time.Sleep(25 * time.Second)
		rows, err := p.store.Classes(t.Context(), "acme")
		p.must(err)
		want(p, "lanes", len(rows), 1001)
		want(p, "whether it was logged", p.logged("too many active classes"), true)
		p.work(1)
		first.stop()
		p.sendClass("acme", "otp", 1)
		time.Sleep(2 * time.Second)
		p.pause("acme", false)
		time.Sleep(10 * time.Second)
		sendAll()
		time.Sleep(15 * time.Second)
		p.wantDelivered("acme", 4501, 4501)
		want(p, "the code's time", p.deliveredOf("acme", "otp")[0].at, p.delivered("acme")[0].at)
		want(p, "repeats", p.wantClassesInOrder("acme"), 0)
	}, withClasses, oneShard)
}

func TestPromiseABusyAnswerCanHoldAClassOfAllTenants(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		tenants := names("t", 20)
		p.work(3)
		for _, tenant := range tenants {
			p.sendClass(tenant, "large", 400)
			p.sendClass(tenant, "small", 400)
		}
		time.Sleep(5 * time.Second)
		until, refused := time.Now().Add(20*time.Second), 0
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if wait := time.Until(until); m.Class == "large" && wait > 0 {
				refused++
				return time.Millisecond, status(429, wait)
			}
			return accept(m)
		})
		time.Sleep(time.Second)
		p.wantUsed(bucket(10, 10), observe(18*time.Second))
		time.Sleep(time.Minute)
		p.setAnswer(accept)
		wantBetween(p, "refused requests", refused, 1, 10)
		for _, tenant := range tenants {
			p.wantDelivered(tenant, 800, 800)
		}
	}, withClasses, func(s *setup) { s.engine.BusyScope = delivery.ScopeClass })
}

func TestAPoolWithABacklogTakesOnClassesOnceItsOldWorkersHaveLeft(t *testing.T) {
	t.Parallel()
	onBoth(t, "20/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Concurrency: new(1)})
		classes := map[string]int{}
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			classes[m.Class]++
			return accept(m)
		})
		p.store, p.classifies = p.store.As(nil), false
		old := p.work(1)[0]
		p.sendClass("acme", "a", 200)
		p.store, p.classifies = p.store.As(store.Known()), true
		p.work(2)
		p.sendClass("acme", "a", 200)
		time.Sleep(time.Second)
		want(p, "the format", p.view().Format, store.FirstFormat)
		want(p, "whether the wait was logged", p.logged("takes effect once"), true)
		old.stop()
		time.Sleep(time.Second)
		p.sendClass("acme", "b", 100)
		time.Sleep(30 * time.Second)
		p.setAnswer(accept)
		want(p, "messages by class", fmt.Sprint(classes), "map[:400 b:100]")
		want(p, "repeats", p.wantClassesInOrder("acme"), 0)
		p.wantKept(bucket(20, 20), checker.Scope{})
	}, withClasses)
}

func TestPeekAndDeadLettersKnowClasses(t *testing.T) {
	t.Parallel()
	onBoth(t, "1/h", func(p *pool) {
		p.setClass("b", policy.Settings{Priority: new(1)})
		p.setAnswer(failing(errRejected, func(*sinks.Message) bool { return true }))
		p.work(2)
		p.sendClass("acme", "a", 301)
		time.Sleep(time.Second)
		p.sendClass("acme", "b", 300)
		time.Sleep(2 * time.Second)
		want(p, "the dead letter's class", p.deadLetters()[0].Class, "a")
		for class, first := range map[string]int{"a": 1, "b": 301, "": 301} {
			messages, err := message.Unpack(p.order(store.Order{Kind: store.Peek, Tenant: "acme", Class: class, Count: 300}).Messages)
			p.must(err)
			want(p, "peeked", len(messages), 300)
			for i, m := range messages {
				want(p, "a peeked message", idOf(m.Body), first+i)
			}
		}
		want(p, "purged", p.order(store.Order{Kind: store.Purge, Tenant: "acme"}).Count, 600)
	}, withClasses)
}

func TestPromiseACrowdedTenantsClassesKeepTheirLanesThroughAHandOver(t *testing.T) {
	t.Parallel()
	story(t, "1000/s", func(p *pool) {
		p.setClass("c*", policy.Settings{Limit: limits(t, "1/day fixed")})
		first := p.work(1)[0]
		for _, class := range names("c", 1000) {
			p.sendClass("acme", class, 1)
		}
		time.Sleep(5 * time.Second)
		p.setAnswer(slowly(nil, nil))
		p.sendClass("acme", "late", 1)
		time.Sleep(time.Second)
		p.setClass("late", policy.Settings{Priority: new(1)})
		p.work(1)
		first.cancel()
		time.Sleep(2 * time.Second)
		p.setAnswer(accept)
		p.sendClass("acme", "c0", 1) // its quota is spent, and that of the shared lane is not
		time.Sleep(time.Minute)
		want(p, "requests", p.countRequests(), 1001)
		want(p, "lost", p.totals().Lost, 0)
	}, withClasses, oneShard, drainFor(time.Minute))
}

func TestAnUrgentMessageThatIsAlwaysBusyDoesNotTakeEveryProbeOfTheAccount(t *testing.T) {
	t.Parallel()
	for name, wait := range map[string]time.Duration{"no wait is stated": 0, "a wait is stated": time.Second} {
		t.Run(name, func(t *testing.T) {
			story(t, "100/s", func(p *pool) {
				p.setClass("otp", policy.Settings{Priority: new(9)})
				p.setAnswer(failing(status(429, wait), func(m *sinks.Message) bool { return m.Class == "otp" }))
				p.work(1)
				p.sendClass("acme", "otp", 1)
				time.Sleep(time.Minute)
				p.sendClass("acme", "ads", 10)
				time.Sleep(time.Minute)
				want(p, "deliveries of the other class", len(p.deliveredOf("acme", "ads")), 10)
			}, withClasses, func(s *setup) { s.engine.BusyScope = delivery.ScopePool })
		})
	}
}
