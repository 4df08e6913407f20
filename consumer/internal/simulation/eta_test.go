package simulation

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

// etaStory gives acme a backlog that waits on one cause.
type etaStory struct {
	limit    string
	messages int
	class    string
	prepare  func(p *pool)
	cause    store.WaitingOn
	// exact and told are the least shares of the readings that are exact, and that give any ETA.
	exact, told float64
	setup       func(*setup)
}

func etaStories() map[string]etaStory {
	acme := policy.Key{Kind: policy.Tenant, Name: "acme"}
	set := func(s policy.Settings) func(*pool) { return func(p *pool) { p.setRule(policy.Tenant, "acme", s) } }
	takes := func(d time.Duration) func(*pool) { return func(p *pool) { p.answerIn(d) } }
	forATime := func(p *pool, key policy.Key, s policy.Settings, d time.Duration) {
		key.Temporary = true
		p.edit(policy.Rule{Key: key, Settings: s, ExpiresAt: time.Now().Add(d)})
	}
	busyFor := func(d, stated time.Duration) func(*pool) {
		return func(p *pool) {
			end := time.Now().Add(d)
			p.setAnswer(func(*sinks.Message) (time.Duration, error) {
				if time.Now().Before(end) {
					return time.Millisecond, &sinks.BusyError{RetryAfter: stated, Err: errors.New("down")}
				}
				return time.Millisecond, nil
			})
		}
	}
	return map[string]etaStory{
		"a limit":                      {limit: "10/s", messages: 600, cause: "limit", exact: 0.9, told: 1},
		"a slow limit":                 {limit: "4/min", messages: 10, cause: "limit", exact: 0.9, told: 1},
		"a limit with calls in flight": {limit: "1/s", messages: 70, cause: "limit", exact: 0.6, told: 0.9, prepare: takes(8 * time.Second)},
		"a limit of a class": {limit: "100/s", messages: 300, class: "bulk", cause: "limit", exact: 0.8, told: 0.9, setup: withClasses,
			prepare: func(p *pool) { p.setClass("bulk", policy.Settings{Limit: limits(p.t, "5/s")}) }},
		"a class that goes first": {limit: "10/s", messages: 300, class: "bulk", cause: "limit", exact: 0.3, told: 0.9, setup: withClasses, prepare: func(p *pool) {
			p.setClass("otp", policy.Settings{Priority: new(9)})
			time.Sleep(time.Second)
			p.sendClass("acme", "otp", 300)
		}},
		"a raise that ends": {limit: "10/s", messages: 1500, cause: "limit", exact: 0.9, told: 1,
			prepare: func(p *pool) { p.cover(acme, "50/s", 20*time.Second) }},
		"a cut that ends": {limit: "20/s", messages: 600, cause: "limit", exact: 0.4, told: 1,
			prepare: func(p *pool) { p.cover(acme, "1/s", 30*time.Second) }},
		"a window under a raise": {limit: "100/min fixed", messages: 450, cause: "limit", told: 0.9,
			prepare: func(p *pool) { p.cover(acme, "10/s", 20*time.Second) }},
		"a window and a slow sink": {limit: "200/min fixed", messages: 500, cause: "limit", told: 0.9, prepare: takes(2 * time.Second)},
		"a timed pause": {limit: "10/s", messages: 300, cause: "pause", exact: 0.3, told: 1,
			prepare: func(p *pool) {
				forATime(p, policy.Key{Kind: policy.Pause, Name: "acme"}, policy.Settings{}, 40*time.Second)
			}},
		"hours": {limit: "5/s", messages: 450, cause: "hours", exact: 0.3, told: 1, prepare: func(p *pool) {
			hours, err := calendar.ParseHours("00:00-00:01,00:02-00:05")
			p.must(err)
			set(policy.Settings{Hours: &hours})(p)
		}},
		"a cap": {limit: "unlimited", messages: 1200, cause: "shared-cap", exact: 0.8, told: 0.9, prepare: func(p *pool) { p.setCap("20/s") }},
		"a cap whose rival finishes first": {limit: "unlimited", messages: 1000, cause: "shared-cap", exact: 0.4, told: 0.9, prepare: func(p *pool) {
			p.setCap("20/s")
			time.Sleep(time.Second)
			p.send("rival", 260)
		}},
		"a cap beside steady traffic": {limit: "unlimited", messages: 600, cause: "shared-cap", told: 0.9, prepare: func(p *pool) {
			p.setCap("20/s")
			p.setLimit("rival", "5/s")
			time.Sleep(time.Second)
			p.send("rival", 400)
		}},
		"a cap of a class": {limit: "unlimited", messages: 1000, class: "opus", cause: "shared-cap", exact: 0.4, told: 0.9, setup: withClasses, prepare: func(p *pool) {
			p.edit(policy.Rule{Key: policy.Key{Kind: policy.Cap, Class: "opus"}, Settings: policy.Settings{Limit: limits(p.t, "20/s")}})
			time.Sleep(time.Second)
			p.sendClass("rival", "opus", 200)
		}},
		"a cap on calls in flight": {limit: "50/s", messages: 600, cause: "shared-cap", told: 0.6, prepare: func(p *pool) {
			p.answerIn(time.Second)
			p.setRule(policy.Cap, "", policy.Settings{Concurrency: new(12)})
			time.Sleep(time.Second)
			p.send("rival", 150)
		}},
		"calls of 100 ms": {limit: "unlimited", messages: 1200, cause: "concurrency", exact: 0.8, told: 0.9, prepare: func(p *pool) {
			p.answerIn(100 * time.Millisecond)
			set(policy.Settings{Concurrency: new(2)})(p)
		}},
		"calls of 12 s": {limit: "50/s", messages: 112, cause: "concurrency", told: 0.5, prepare: takes(12 * time.Second)},
		"calls of 1 to 3 s": {limit: "50/s", messages: 1000, cause: "concurrency", exact: 0.4, told: 0.9, prepare: func(p *pool) {
			dice := rand.New(rand.NewPCG(1, 1))
			p.setAnswer(func(*sinks.Message) (time.Duration, error) { return time.Second + time.Duration(dice.Int64N(2e9)), nil })
		}},
		"a concurrency that ends": {limit: "unlimited", messages: 400, cause: "concurrency", told: 0.9, prepare: func(p *pool) {
			p.answerIn(time.Second)
			set(policy.Settings{Concurrency: new(4)})(p)
			forATime(p, acme, policy.Settings{Concurrency: new(8)}, 30*time.Second)
		}},
		"slots": {limit: "20/s", messages: 300, cause: "slots", told: 0.8, prepare: takes(time.Second),
			setup: func(s *setup) { s.engine.Slots = 8 }},
		"a stated wait":       {limit: "10/s", messages: 300, cause: "sink", exact: 0.2, told: 0.5, prepare: busyFor(10*time.Second, time.Minute)},
		"an endpoint is down": {limit: "10/s", messages: 300, cause: "sink", exact: 0.2, told: 0.2, prepare: busyFor(40*time.Second, 0)},
	}
}

// The ETA is read every 3 s, and each reading is held against the time at which the last message started.
func TestPromiseEveryETAIsExactOrALowerBoundOrAbsent(t *testing.T) {
	t.Parallel()
	for name, c := range etaStories() {
		t.Run(name, func(t *testing.T) {
			story(t, c.limit, c.run, oneShard, func(s *setup) {
				if c.setup != nil {
					c.setup(s)
				}
			})
		})
	}
}

func (c etaStory) run(p *pool) {
	p.work(1)
	if c.prepare != nil {
		c.prepare(p)
	}
	time.Sleep(time.Second)
	p.sendClass("acme", c.class, c.messages)
	type reading struct {
		at time.Time
		admin.Tenant
	}
	var readings []reading
	for time.Sleep(3 * time.Second); len(p.deliveredOf("acme", c.class)) < c.messages; time.Sleep(3 * time.Second) {
		t := p.shown("acme")
		for _, class := range t.Classes {
			if class.Class == c.class {
				readings = append(readings, reading{time.Now(), admin.Tenant{ETASeconds: class.ETASeconds, ETABound: class.ETABound, WaitingOn: class.WaitingOn}})
			}
		}
		if readings = append(readings, reading{time.Now(), t}); len(readings) > 200 {
			p.t.Fatal("the backlog does not drain")
		}
	}
	last := p.deliveredOf("acme", c.class)[c.messages-1].at
	var all, exact, told, worst, loosest float64
	met := false
	for _, t := range readings {
		took := last.Sub(t.at).Seconds()
		if met = met || t.WaitingOn == c.cause; took > 0 {
			all++
		}
		if t.ETASeconds == nil || took <= 0 {
			continue
		}
		told++
		off := *t.ETASeconds - took
		if t.ETABound == admin.Exact {
			exact, worst = exact+1, max(worst, math.Abs(off)/max(took, 15))
		} else if took > 15 {
			loosest = max(loosest, -off/took)
		}
		if t.ETABound == admin.Exact && math.Abs(off) > max(took/10, 1.5) || t.ETABound != admin.Exact && off > 1 {
			p.t.Errorf("waiting on %s at %.1f/s, the ETA was %s %.1f s, for what took %.1f s", t.WaitingOn, t.Rate, t.ETABound, *t.ETASeconds, took)
		}
	}
	p.t.Logf("of %.0f readings %.0f gave an ETA; %.0f were exact, within %.1f%%; lower bounds were at most %.0f%% short", all, told, exact, 100*worst, 100*loosest)
	if !met || exact < c.exact*all || told < c.told*all {
		p.t.Errorf("want a wait on %s (%t), %.0f%% exact and %.0f%% with an ETA", c.cause, met, 100*c.exact, 100*c.told)
	}
}
