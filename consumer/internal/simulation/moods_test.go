package simulation

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/sinks"
)

// nature is what the storm's sink makes of a message, however often it comes.
type nature struct {
	// poison is the status that it is always refused with, or 0.
	poison  int
	skipped bool
	// realCost is what a delivery of it settles at, if it settles.
	realCost int64
	settles  bool
}

// flaws are the lasting ways in which a tenant's endpoint misbehaves.
type flaws struct {
	// poison is how many more of its messages are. Each can hold up its lane for half a minute.
	poison         int
	skips, settles bool
	secretLimit    func(*sinks.Message) (time.Duration, error)
}

// mood is a time in which the sink refuses all that one tenant sends, all of one class, or all that anybody sends.
type mood struct {
	tenant, class string
	from, until   time.Time
	// status is that of its answers, or one of the two below. stated has them say how long it lasts.
	status int
	stated bool
	// loads counts the times that a shard was loaded before it began, and before it ended.
	loads [2]int
}

// slowCall is the longest that an answer takes, in a run that has slow ones.
const slowCall = 6 * time.Second

const closedPort, hanging = -1, -2

func (s *storm) randomFlaws() (f flaws) {
	if !s.flawed {
		return f
	}
	f = flaws{poison: pick(s.dice, 0, 1, 1, 3), skips: s.dice.IntN(3) == 0, settles: s.dice.IntN(2) == 0}
	if s.dice.IntN(5) == 0 {
		f.secretLimit = secretLimit(pick(s.dice, 50*time.Millisecond, 300*time.Millisecond), pick(s.dice, 1, 20), s.dice.IntN(2) == 0)
	}
	return f
}

func (s *storm) randomNature(tenant *tenantPlan, estimate int64) (n nature) {
	if n.settles = tenant.settles; n.settles {
		n.realCost = s.dice.Int64N(2*estimate + 1)
	}
	switch throw := s.dice.IntN(30); {
	case throw < 2 && tenant.poison > 0:
		tenant.poison--
		n.poison = pick(s.dice, 429, 500, 502)
	case throw < 5:
		n.skipped = tenant.skips
	}
	return n
}

// sour begins a mood. It is short, since a message that is refused for all its attempts cannot be told from poison.
func (s *storm) sour(tenant *tenantPlan) {
	m := &mood{
		tenant: pick(s.dice, tenant.name, tenant.name, ""), status: pick(s.dice, closedPort, hanging, 400, 429, 429, 500, 503),
		from: time.Now(), until: time.Now().Add(s.within(4 * time.Second)),
	}
	if m.tenant == "" {
		m.class = pick(s.dice, tenant.lanes...).class
	}
	m.stated = m.status == 429 || m.status > 400 && s.dice.IntN(3) == 0
	s.note("the sink answers %d to %q %q for %s, stated: %t", m.status, m.tenant, m.class, time.Until(m.until), m.stated)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moods, m.loads[0] = append(s.moods, m), s.calls["LoadShard"]
	time.AfterFunc(time.Until(m.until), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		m.loads[1] = s.calls["LoadShard"]
	})
}

// moodOf returns the mood that the sink was in for that lane, if any.
func (s *storm) moodOf(tenant, class string, at time.Time) *mood {
	for _, m := range s.moods {
		if cmp.Or(m.tenant, tenant) == tenant && cmp.Or(m.class, class) == class && at.After(m.from) && at.Before(m.until) {
			return m
		}
	}
	return nil
}

func (m *mood) answer(latency time.Duration) (time.Duration, error) {
	switch {
	case m.status == closedPort:
		return latency, errRefusedConnection
	case m.status == hanging:
		return time.Hour, errFailed
	case !m.stated:
		return latency, status(m.status, 0)
	}
	err := status(m.status, time.Until(m.until))
	if m.tenant == "" && m.status == 429 { // as an embedded sink says that it is the account
		r, _ := errors.AsType[reply](err)
		busy, _ := errors.AsType[*sinks.BusyError](r.err)
		if busy.Scope = delivery.ScopePool; m.class != "" {
			busy.Scope = delivery.ScopeClass
		}
	}
	return latency, err
}

// moodyAnswer is a sink that fails in every way, though a quick one seldom does by chance. It runs under the pool's lock.
func (s *storm) moodyAnswer(quick bool) func(m *sinks.Message) (time.Duration, error) {
	slowest, odds := 40*time.Millisecond, 200
	if quick {
		slowest, odds = time.Millisecond, 8000
	}
	return func(m *sinks.Message) (time.Duration, error) {
		latency := time.Duration(s.random.Int64N(int64(slowest)))
		if s.slow && !s.over && s.random.IntN(odds/50) == 0 {
			latency = time.Duration(s.random.Int64N(int64(slowCall)))
		}
		tenant, nature := s.planOf(m.Tenant), s.published[idOf(m.Body)].nature
		switch mood := s.moodOf(m.Tenant, m.Class, time.Now()); {
		case nature.skipped:
			return latency, delivery.ErrSkip
		case mood != nil:
			return mood.answer(latency)
		case nature.poison != 0 && !s.laneOf(m.Tenant, m.Class).cured:
			return latency, status(nature.poison, 0)
		case tenant.secretLimit != nil:
			if _, err := tenant.secretLimit(m); err != nil {
				return latency, err
			}
		}
		switch n := s.random.IntN(odds); {
		case s.panics && n == 12 || s.alwaysPanics(idOf(m.Body)):
			return latency, errPanic
		case n < 4:
			return latency, errFailed
		case n < 6:
			return latency, errBusy
		case n < 7:
			return latency, errRejected
		case n < 8:
			return time.Hour, errFailed
		case n < 9 && !s.calm:
			return latency, errUnanswered
		case n < 12:
			latency = min(40*latency, slowCall)
		}
		return latency, reply{Answer: delivery.Answer{Cost: nature.realCost, Settled: nature.settles}}
	}
}

func (s *storm) alwaysPanics(id int) bool { return s.panics && id%500 == 7 }

func (s *storm) planOf(tenant string) *tenantPlan {
	return s.tenants[slices.IndexFunc(s.tenants, func(t *tenantPlan) bool { return t.name == tenant })]
}

// cure has endpoints take their poison, which may otherwise wait for ever. Where a lane's order lets other
// messages pass, that comes only once all of those have ended.
func (s *storm) cure() {
	dead := s.deadIDs()
	s.mu.Lock()
	defer s.mu.Unlock()
	ended := map[int]bool{}
	for _, r := range s.requests {
		ended[r.id] = ended[r.id] || r.accepted || r.skipped
	}
	held := map[*lanePlan]bool{}
	for id, m := range s.published {
		if m.poison == 0 && !ended[id] && !dead[id] && !s.alwaysPanics(id) {
			held[s.laneOf(m.tenant, m.class)] = true
		}
	}
	for _, tenant := range s.tenants {
		for _, l := range tenant.lanes {
			l.cured = l.cured || !held[l] || s.strict(l) || tenant.keyed
		}
	}
}
