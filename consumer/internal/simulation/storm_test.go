package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
)

// stormLasts is how long traffic, policy edits and faults go on in a seeded run.
const stormLasts = 30 * time.Second

// storm is one seeded run.
type storm struct {
	*pool
	// dice draws the scenario. The pool's own source draws what depends on the order of goroutines.
	dice *rand.Rand
	calm bool
	// over is set, under the pool's lock, once faults have ended.
	over bool
	traits
	// editingUntil ends a flurry of edits.
	editingUntil time.Time
	tenants      []*tenantPlan
	caps         []capPlan
	alive        []*worker
	moods        []*mood
	evidence
}

// traits make a run harder, and dearer. Their periods share no factor, so a range of seeds has every mix of them.
type traits struct {
	// floods dumps thousands of messages at once. fast does too, under limits and a sink that keep up.
	floods, fast bool
	// edits changes rules many times a second.
	edits  bool
	panics bool
	// flawed has a sink with flaws and moods, beside what it does by chance.
	flawed bool
	// classes gives messages a class. slow has calls that take seconds, and replaces workers often.
	classes, slow bool
	// dormant has idle tenants leave memory at once, as they do among very many.
	dormant bool
}

func traitsOf(seed uint64) traits {
	return traits{
		floods: seed%7 == 1, fast: seed%11 == 2, edits: seed%5 == 3, panics: seed%4 == 0, flawed: seed%3 != 0, classes: seed%13%2 == 1, slow: seed%17%4 == 1,
		dormant: seed%19%2 == 0,
	}
}

// tenantPlan is a tenant's traffic, and its limits over time.
type tenantPlan struct {
	name        string
	concurrency int
	maxCost     int64
	keyed       bool
	paused      bool
	eras        []era
	lanes       []*lanePlan
	flaws
}

type era struct {
	from   time.Time
	limits []checker.Limit
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomSetup(r *rand.Rand, seed uint64) setup {
	s := defaults()
	s.seed, s.batches, s.mixes = seed, r.IntN(4) == 0 || seed%16 == 3, !traitsOf(seed).panics
	s.broker.Shards, s.broker.MaxRecord = pick(r, 1, 2, 5), pick(r, 2000, 1<<20)
	if r.IntN(2) == 0 {
		likeKafka(&s)
		s.broker.Partitions = pick(r, 1, 3)
	}
	s.appendLatency = pick(r, 0, 0, 300*time.Millisecond)
	e := &s.engine
	e.Info.TTL, e.Hold = pick(r, 2*time.Second, 4*time.Second, 10*time.Second), pick(r, 0, 200*time.Millisecond, time.Second)
	e.Slots, e.Buffer, e.DelayMaxBytes = pick(r, 2, 16, 512), pick[int64](r, 16<<10, 128<<10, 64<<20), pick[int64](r, 40<<10, 10<<30)
	e.SinkTimeout, e.DrainTimeout, e.MaxAttempts = 2*time.Second, 3*time.Second, 6
	e.MaxCalls, e.BusyScope = pick(r, 1, 2, 8)*e.Slots, pick(r, delivery.ScopeTenant, delivery.ScopeTenant, delivery.ScopeTenant, delivery.ScopePool)
	s.keepsReceipts, e.Pack = r.IntN(3) == 0, seed%4 != 0
	e.RowRate = pick(r, 0, 1, engine.DefaultRowRate)
	if s.classifies = traitsOf(seed).classes; s.classifies && r.IntN(4) == 0 {
		e.BusyScope = delivery.ScopeClass
	}
	if traitsOf(seed).dormant {
		e.ManyLanes = 0
	}
	if traitsOf(seed).slow {
		e.SinkTimeout, e.DrainTimeout = slowCall+time.Second, pick(r, 3*time.Second, 10*time.Second, 10*time.Second)
	}
	if traitsOf(seed).fast { // the smallest sizes would hold the rate down
		s.appendLatency, e.Buffer, e.DelayMaxBytes = 0, max(e.Buffer, 1<<20), 10<<30
	}
	return s
}

func runStorm(t *testing.T, seed uint64) *storm {
	dice := rand.New(rand.NewPCG(seed, 2))
	s := &storm{pool: newPool(t, randomSetup(dice, seed)), dice: dice, calm: dice.IntN(5) == 0, traits: traitsOf(seed)}
	defer s.close()
	s.note("setup: %+v %+v batches=%t calm=%t ttl=%s hold=%s slots=%d/%d buffer=%d max=%d scope=%s receipts=%t", s.broker, s.traits, s.batches, s.calm,
		s.engine.Info.TTL, s.engine.Hold, s.engine.Slots, s.engine.MaxCalls, s.engine.Buffer, s.engine.DelayMaxBytes, s.engine.BusyScope, s.keepsReceipts)
	s.plan()
	floodAt := time.Now().Add(s.within(stormLasts / 2))
	for end, floods := time.Now().Add(stormLasts), s.floods || s.fast; time.Now().Before(end); {
		s.wait(s.within(600 * time.Millisecond))
		if floods && time.Now().After(floodAt) {
			floods = false
			s.flood()
		}
		s.act()
	}
	s.settle()
	s.judge()
	return s
}

func (s *storm) within(d time.Duration) time.Duration { return time.Duration(s.dice.Int64N(int64(d))) }

// wait lets time pass. During a flurry it edits a rule some 20 times a second.
func (s *storm) wait(d time.Duration) {
	end := time.Now().Add(d)
	for time.Now().Before(end) && time.Now().Before(s.editingUntil) {
		s.nudge(pick(s.dice, s.tenants...))
		time.Sleep(s.within(100 * time.Millisecond))
	}
	time.Sleep(time.Until(end))
}

// nudge edits a tenant's rule, and raises no limit above that of its era. So the era's limits must hold throughout.
func (s *storm) nudge(tenant *tenantPlan) {
	list := slices.Clone(tenant.eras[len(tenant.eras)-1].limits)
	for i := range list {
		list[i].Count -= s.dice.Int64N(2) * list[i].Count / 6
	}
	s.setRule(policy.Tenant, tenant.name, policy.Settings{
		Limit: limits(s.t, spell(list...)), Concurrency: &tenant.concurrency, Weight: new(1 + s.dice.IntN(3)), Adaptive: new(s.dice.IntN(8) == 0),
	})
	if s.dice.IntN(4) == 0 {
		s.pause(tenant.name, tenant.paused || s.dice.IntN(2) == 0)
	}
}

// flood is seldom large, since a seed's cost follows its messages.
func (s *storm) flood() {
	tenant, n := pick(s.dice, s.tenants...), 1300+s.dice.IntN(700)
	if s.dice.IntN(32) == 0 {
		n = 12_000
	}
	s.note("%s floods with %d", tenant.name, n)
	s.traffic(tenant, n)
}

func (s *storm) plan() {
	s.setRule(policy.Default, "", policy.Settings{Limit: limits(s.t, "1/s")})
	for i := range 1 + s.dice.IntN(6) {
		tenant := &tenantPlan{
			name: fmt.Sprint("t", i), concurrency: pick(s.dice, 1, 1, 4, 16), maxCost: pick[int64](s.dice, 1, 1, 5), keyed: s.dice.IntN(3) == 0,
			flaws: s.randomFlaws(),
		}
		s.note("%+v", *tenant)
		s.tenants = append(s.tenants, tenant)
		s.editLimits(tenant, s.fast)
	}
	s.planClasses()
	s.planCaps()
	s.setAnswer(s.moodyAnswer(s.fast))
	if !s.calm {
		s.faultRate = pick(s.dice, 0, 0.005, 0.03)
	}
	for range 1 + s.dice.IntN(3) {
		s.alive = append(s.alive, s.startWorker())
	}
}

func (s *storm) randomLimit(fast bool) checker.Limit {
	l := checker.Limit{
		Algorithm: checker.Algorithm(s.dice.IntN(5)), Period: pick(s.dice, time.Second, 5*time.Second, 20*time.Second), Messages: s.dice.IntN(4) == 0,
		Delivered: s.dice.IntN(4) == 0,
	}
	if l.Count = pick[int64](s.dice, 6, 10, 40); fast {
		l.Count = pick[int64](s.dice, 2000, 5000)
	}
	l.Count *= int64(l.Period / time.Second)
	if l.Algorithm == checker.TokenBucket {
		l.Burst = pick[int64](s.dice, 1, 5, 100)
	}
	return l
}

func (s *storm) editLimits(tenant *tenantPlan, fast bool) {
	list := []checker.Limit{s.randomLimit(fast)}
	if second := s.randomLimit(fast); s.dice.IntN(3) == 0 && second.Period != list[0].Period {
		list = append(list, second)
	}
	s.note("%s gets %s, concurrency %d", tenant.name, spell(list...), tenant.concurrency)
	tenant.eras = append(tenant.eras, era{time.Now(), list})
	s.setRule(policy.Tenant, tenant.name, policy.Settings{Limit: limits(s.t, spell(list...)), Concurrency: &tenant.concurrency})
}

// act does one random thing. A calm run has only what must cause no duplicate.
func (s *storm) act() {
	tenant := pick(s.dice, s.tenants...)
	switch n := s.dice.IntN(100); {
	case n < 4 && s.edits:
		s.note("a flurry of edits begins")
		s.editingUntil = time.Now().Add(s.within(12 * time.Second))
	case n >= 58 && n < 63 && s.classes:
		s.actOnClass(pick(s.dice, tenant.lanes...))
	case n >= 63 && n < 68 && s.slow && len(s.alive) > 0:
		s.restart()
	case n >= 68 && n < 75 && s.flawed:
		s.sour(tenant)
	case n < 75:
		s.traffic(tenant, pick(s.dice, 1, 1, 2, 3, 5, 8, 20, pick(s.dice, 5, 100)))
	case n < 77:
		s.editLimits(tenant, s.fast)
	case n < 81:
		tenant.paused = !tenant.paused
		s.note("%s paused: %t", tenant.name, tenant.paused)
		s.pause(tenant.name, tenant.paused)
	case n < 86 && len(s.alive) < 4 || len(s.alive) == 0:
		s.alive = append(s.alive, s.startWorker())
	case n < 90:
		s.running.Go(s.remove().stop)
	case !s.calm:
		s.fault()
	}
}

// restart replaces one worker. Or it stops all, a moment apart, and starts one some seconds later.
func (s *storm) restart() {
	s.running.Go(s.remove().stop)
	if s.dice.IntN(4) == 0 {
		for len(s.alive) > 0 {
			time.Sleep(s.within(time.Second))
			s.running.Go(s.remove().stop)
		}
		time.Sleep(s.within(2 * slowCall))
	}
	s.alive = append(s.alive, s.startWorker())
}

func (s *storm) traffic(tenant *tenantPlan, n int) {
	lanes := pick(s.dice, tenant.lanes, []*lanePlan{pick(s.dice, tenant.lanes...)})
	for range n {
		m := sent{tenant: tenant.name, class: pick(s.dice, lanes...).class, partition: s.dice.IntN(s.broker.Partitions), cost: 1 + s.dice.Int64N(tenant.maxCost)}
		if m.nature = s.randomNature(tenant, m.cost); tenant.keyed {
			m.key = fmt.Sprint("k", s.dice.IntN(4))
		}
		s.publish(m, pick(s.dice, 0, 0, 0, 0, 0, 0, 100, 100, 100, pick(s.dice, 500, 2500)))
	}
}

// settle ends the faults, and waits until nothing is left anywhere.
func (s *storm) settle() {
	s.note("the storm is over")
	s.mu.Lock()
	s.faultRate, s.over = 0, true
	for _, tenant := range s.tenants {
		tenant.secretLimit = nil
	}
	s.mu.Unlock()
	over := time.Now()
	for _, tenant := range s.tenants {
		s.pause(tenant.name, false)
		for _, l := range tenant.lanes {
			s.pauseClass(l, false)
		}
	}
	if len(s.alive) == 0 {
		s.alive = append(s.alive, s.startWorker())
	}
	if s.floods { // or it would take an hour
		time.Sleep(5 * time.Second)
		s.setAnswer(s.moodyAnswer(true))
		for _, tenant := range s.tenants {
			s.editLimits(tenant, true)
			for _, l := range tenant.lanes {
				if l.eras != nil {
					s.editClass(l, true)
				}
			}
		}
	}
	// The slowest limit lets one message of the highest cost through in 2 s, or in twice that if it settles higher.
	patience := 5*time.Minute + time.Duration(len(s.published))*4*time.Second
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * time.Second) {
		left := s.left()
		if left == "" {
			return
		}
		if s.flawed && time.Since(over) > 30*time.Second {
			s.cure()
		}
		if time.Now().After(deadline) {
			for _, tenant := range s.tenants {
				row, _ := s.store.Tenant(s.t.Context(), tenant.name)
				s.note("%s: %+v %+v", tenant.name, row.Counters, row.Status)
				rows, _ := s.store.Classes(s.t.Context(), tenant.name)
				for _, row := range rows {
					s.note("%s %s: %+v %+v", tenant.name, row.Class, row.Counters, row.Status)
				}
			}
			s.t.Errorf("stuck: %s", left)
			return
		}
	}
}

func (s *storm) left() string {
	totals := s.totals()
	if done := totals.Delivered + totals.Dead + totals.Dropped + totals.Lost; done < int64(len(s.published)) {
		return fmt.Sprintf("%d of %d messages are done: %+v", done, len(s.published), totals)
	}
	rows, _, err := s.store.Tenants(s.t.Context(), store.TenantQuery{Page: store.Page{Limit: len(s.tenants)}})
	s.must(err)
	for _, row := range rows {
		totals.Subtract(row.Counters)
	}
	if totals != (store.Counters{}) {
		return fmt.Sprintf("the tenants' counters lack %+v of the pool's", totals)
	}
	if behind := s.classBehind(); behind != "" {
		return behind
	}
	if inbox, delay := s.cluster.InboxRecords(), s.cluster.DelayRecords(); inbox+delay > 0 {
		return fmt.Sprintf("%d inbox and %d delay records are not trimmed", inbox, delay)
	}
	for _, w := range s.alive {
		if problems := w.health.Problems(); len(problems) > 0 {
			return fmt.Sprintf("%s is not ready: %q", w.name, problems)
		}
	}
	return ""
}
