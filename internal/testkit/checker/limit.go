package checker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

// Algorithm selects the bound of a Limit.
type Algorithm int

const (
	// TokenBucket passes Burst + rate × T in any span T. A larger cost needs a full bucket, and leaves it in debt.
	TokenBucket Algorithm = iota
	// LeakyBucket passes one message + rate × (T + 5 ms) in any span T.
	LeakyBucket
	// FixedWindow passes Count in each window. Windows count from the Unix epoch; whole weeks start on Monday.
	FixedWindow
	// SlidingLog passes Count in any span shorter than Period.
	SlidingLog
	// SlidingWindow keeps this window's units, plus the last one's weighted by their overlap, within Count.
	SlidingWindow
)

// Limit describes one limit. Judge several limits on one tenant one by one.
type Limit struct {
	Algorithm Algorithm
	Count     int64 // for 0.5/s, say 1 per 2 s
	Period    time.Duration
	Burst     int64 // TokenBucket only, and required there
	Messages  bool  // each request is one unit, whatever its message costs
	Delivered bool  // only accepted requests count
}

// Scope selects the requests that a limit is judged on. The zero value is each tenant, always, exactly.
type Scope struct {
	Tenants  []string  // nil means all
	Classes  []string  // nil means all; a tenant's classes are judged together
	Together bool      // the limit is on the sum of the tenants, not on each
	From, To time.Time // From <= At < To; a zero time leaves that side open
	// Jitter is how much longer one request may have taken to reach the sink than another.
	Jitter time.Duration
	// Lag is how long after a request's end its settled cost may be unknown to a sender.
	Lag time.Duration
}

// Everyone is the name under which Use reports the tenants of a Together scope.
const Everyone = "(all together)"

// CheckLimit finds the tenants that went over the limit, each at its first offence. Refused requests and
// duplicates count like any other. A request counts with its settled cost from when it started, so the limit may be
// passed by what those in flight had underestimated.
func (h History) CheckLimit(l Limit, s Scope) error {
	if err := l.validate(s); err != nil {
		return err
	}
	var f findings
	groups := h.spends(l, s)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		if err := l.bound(groups[name], s.Jitter); err != nil {
			f.addf("tenant %q: %v", name, err)
		}
	}
	return f.err("over the limit")
}

// Use returns the share of the limit that each tenant in the scope used: 1 is what a backlog that lasts from
// s.From to s.To is due. The span is first shortened by the jitter, and the window algorithms are due only its
// whole periods. A backlog is due Count-1 in a sliding window, since the estimate must leave room for one more.
func (h History) Use(l Limit, s Scope) (map[string]float64, error) {
	if err := l.validate(s); err != nil {
		return nil, err
	}
	if s.From.IsZero() || s.To.IsZero() {
		return nil, errors.New("the use of a limit needs both ends of a span")
	}
	due := l.due(s.To.Sub(s.From) - s.Jitter)
	if due < 1 {
		return nil, fmt.Errorf("nothing is due in a span of %v, so its use cannot be judged", s.To.Sub(s.From))
	}
	use := map[string]float64{}
	for name, spends := range h.spends(l, s) {
		use[name] = float64(sum(spends)) / due
	}
	if len(use) == 0 {
		return nil, errors.New("there is no tenant whose use could be judged")
	}
	return use, nil
}

// CheckUse finds the tenants whose Use is under atLeast.
func (h History) CheckUse(l Limit, s Scope, atLeast float64) error {
	use, err := h.Use(l, s)
	if err != nil {
		return err
	}
	var f findings
	for _, name := range slices.Sorted(maps.Keys(use)) {
		if use[name] < atLeast {
			f.addf("tenant %q used %.1f%% of its limit in the %v from %s, not %.1f%%",
				name, 100*use[name], s.To.Sub(s.From), stamp(s.From), 100*atLeast)
		}
	}
	return f.err("limit not used")
}

func (l Limit) due(span time.Duration) float64 {
	switch l.Algorithm {
	case FixedWindow, SlidingLog:
		return float64(span/l.Period) * float64(l.Count)
	case SlidingWindow:
		return float64(span/l.Period) * max(float64(l.Count-1), 0.5) // a Count of 1 passes in every other window
	default:
		return math.Floor(float64(span) * float64(l.Count) / float64(l.Period))
	}
}

func (l Limit) validate(s Scope) error {
	sliding := l.Algorithm == SlidingLog || l.Algorithm == SlidingWindow
	switch {
	case l.Algorithm < TokenBucket || l.Algorithm > SlidingWindow || l.Count < 1 || l.Period <= 0:
		return fmt.Errorf("limit %+v needs an algorithm, a count and a period", l)
	case l.Algorithm == TokenBucket && l.Burst < 1:
		return fmt.Errorf("token bucket %+v needs a burst", l)
	case s.Jitter < 0 || sliding && s.Jitter >= l.Period:
		return fmt.Errorf("a jitter of %v leaves nothing to judge in a period of %v", s.Jitter, l.Period)
	}
	return nil
}

// A spend is what one request took from a limit.
type spend struct {
	at    time.Time
	units int64
	// unknown is what this request and those in flight beside it had underestimated.
	unknown int64
}

func sum(spends []spend) (units int64) {
	for _, s := range spends {
		units += s.units
	}
	return units
}

// A selected request is one in a scope, with its message's estimated cost.
type selected struct {
	*Request
	estimate int64
}

func (r selected) end() time.Time { return r.At.Add(r.Took) }

// selectBy groups the requests in the scope, in order of arrival. A tenant that sent nothing has an empty group.
func (h History) selectBy(s Scope) map[string][]selected {
	chosen := map[string]bool{}
	groups := map[string][]selected{}
	for _, tenant := range s.Tenants {
		chosen[tenant], groups[s.group(tenant)] = true, nil
	}
	for _, m := range h.Published {
		if s.Tenants == nil && s.hasClass(m.Class) {
			groups[s.group(m.Tenant)] = nil
		}
	}
	messages, requests := h.messages(), h.byTime()
	for i, r := range requests {
		m := cmp.Or(messages[r.ref()], &Message{})
		if (s.Tenants == nil || chosen[r.Tenant]) && s.hasClass(m.Class) && !r.At.Before(s.From) && (s.To.IsZero() || r.At.Before(s.To)) {
			name := s.group(r.Tenant)
			groups[name] = append(groups[name], selected{&requests[i], cmp.Or(m.Cost, 1)})
		}
	}
	return groups
}

func (h History) spends(l Limit, s Scope) map[string][]spend {
	groups := map[string][]spend{}
	for name, requests := range h.selectBy(s) {
		groups[name] = l.spends(requests, s.Lag+s.Jitter)
	}
	return groups
}

// spends returns what the requests took from the limit. A higher cost is unknown until lag after its request's end.
func (l Limit) spends(requests []selected, lag time.Duration) (spends []spend) {
	var debts []spend // at when they are known
	for _, r := range requests {
		s := spend{at: r.At, units: r.estimate}
		if l.Messages {
			s.units = 1
		} else if r.Settled {
			s.units, s.unknown = r.Cost, max(r.Cost-r.estimate, 0)
		}
		if r.Free || l.Delivered && !r.Accepted || s.units == 0 {
			continue
		}
		if spends = append(spends, s); s.unknown > 0 {
			debts = append(debts, spend{at: r.end().Add(lag), units: s.unknown})
		}
	}
	slices.SortFunc(debts, func(a, b spend) int { return a.at.Compare(b.at) })
	var unknown int64
	for i := range spends {
		for unknown += spends[i].unknown; len(debts) > 0 && debts[0].at.Before(spends[i].at); debts = debts[1:] {
			unknown -= debts[0].units
		}
		spends[i].unknown = unknown
	}
	return spends
}

func (s Scope) hasClass(class string) bool {
	return s.Classes == nil || slices.Contains(s.Classes, class)
}

func (s Scope) group(tenant string) string {
	if s.Together {
		return Everyone
	}
	return tenant
}
