package engine

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/consumer/internal/engine/fair"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/policy"
)

// sharedCap is the worker's part in one allowance of all tenants: the whole pool's, or a class's.
type sharedCap struct {
	policy.SharedCap
	stake quota.Stake
	queue fair.Queue[*lane]
}

// caps are the worker's shared caps.
type caps struct {
	// inForce has the narrowest first, and so the pool's last. whole is that one, if there is one.
	inForce, whole []*sharedCap
	// known keeps those that were removed too, since the book counts a worker's spending over its whole session.
	known map[string]*sharedCap

	busy        bool
	exchangedAt when.Instant
	// took is how long the slower of recent exchanges have taken.
	took time.Duration

	// These are scratch space for callNext.
	fronts []*fair.Waiter[*lane]
	costs  []int64
}

// setCaps follows the rules. If the caps have changed, all lanes line up for them afresh.
func (s *session) setCaps() {
	c, rules := &s.caps, s.rules.set.Caps(s.now.Time())
	slices.SortFunc(rules, policy.SharedCap.Compare)
	if slices.EqualFunc(c.inForce, rules, func(old *sharedCap, rule policy.SharedCap) bool { return reflect.DeepEqual(old.SharedCap, rule) }) {
		return
	}
	for _, sh := range s.shards {
		for _, l := range sh.lanes {
			l.leaveCaps()
			if l.capping = nil; l.queue.Count().Len() > 0 {
				l.touch()
			}
		}
	}
	if c.inForce, c.whole = nil, nil; c.known == nil {
		c.known = make(map[string]*sharedCap)
	}
	for _, rule := range rules {
		one := c.known[rule.Class]
		if one == nil {
			one = new(sharedCap)
			c.known[rule.Class] = one
		}
		one.SharedCap, c.inForce = rule, append(c.inForce, one)
		terms := quota.CapTerms{Limits: quota.WithCovered(rule.Limits, rule.Covered), Concurrency: rule.Concurrency, Adaptive: rule.Adaptive}
		if err := one.stake.SetTerms(s.now, terms); err != nil {
			s.cfg.Log.Error("ignored an invalid shared cap", "class", rule.Class, "error", err)
		}
		if rule.Class == "" {
			c.whole = []*sharedCap{one}
		}
	}
	for _, one := range c.known {
		if !slices.Contains(c.inForce, one) {
			_ = one.stake.SetTerms(s.now, quota.CapTerms{}) // no limits are always valid
		}
	}
	for _, sh := range s.shards {
		for _, l := range sh.lanes {
			l.findCaps()
		}
	}
}

// covering returns the caps that a class's messages count against. The caller must not change them.
// The crowd's lane may have a message of any class that no rule names, so every pattern covers it.
func (c *caps) covering(class string) []*sharedCap {
	if class == "" || len(c.inForce) == len(c.whole) {
		return c.whole
	}
	return slices.DeleteFunc(slices.Clone(c.inForce), func(one *sharedCap) bool {
		return !one.Covers(class) && (class != crowdClass || !strings.Contains(one.Class, "*"))
	})
}

// callNext gives a pass to one lane at each cap that has room for it, and reports whether any had.
func (s *session) callNext() (called bool) {
	c := &s.caps
	for _, one := range c.inForce {
		if one.queue.Empty() {
			continue
		}
		c.fronts, c.costs = one.queue.Fronts(c.fronts[:0]), c.costs[:0]
		for _, w := range c.fronts {
			c.costs = append(c.costs, w.Cost())
		}
		if which, at := one.stake.Ask(s.now, c.costs); s.await(at) {
			w := c.fronts[which]
			one.queue.Call(w, c.fronts[0])
			one.stake.Reserve(w.Cost())
			w.Lane.capping.calledAt, called = s.now, true
			w.Lane.touch()
		}
	}
	s.reviewTouched()
	return called
}

// ahead is how long a grant has to last: until the next one has surely come.
func (c *caps) ahead() time.Duration {
	return min(max(c.took, quota.ExchangeEvery)+c.took+quota.ExchangeEvery/2, lookahead)
}

// settled reports whether the worker may leave without the book missing anything.
func (c *caps) settled() bool {
	return !c.busy && !slices.ContainsFunc(c.inForce, func(one *sharedCap) bool { return !one.stake.Settled() })
}

// calls counts those in flight under each cap that has any.
func (c *caps) calls() (calls map[string]int) {
	for _, one := range c.inForce {
		if n := one.stake.InFlight(); n > 0 {
			if calls == nil {
				calls = make(map[string]int)
			}
			calls[one.Class] = n
		}
	}
	return calls
}

// format is what the pool's format has to be for the caps' sake, or 0.
func (c *caps) format() int {
	if slices.ContainsFunc(c.inForce, func(one *sharedCap) bool { return one.stake.Corrected() }) {
		return quota.RefundFormat
	}
	return 0
}

// startExchange settles with the pool's book, and asks it for more. Caps that are nearly due go along.
func (s *session) startExchange() {
	c, due := &s.caps, when.Never
	for _, one := range c.inForce {
		due = min(due, one.stake.ReportDue(s.now))
	}
	if c.busy || !s.await(max(due, c.exchangedAt.Add(urgentCommitAfter))) {
		return
	}
	visit := quota.Visit{Worker: s.id}
	var asking []*sharedCap
	for _, one := range c.inForce {
		if visit.Classes = append(visit.Classes, one.Class); one.stake.ReportDue(s.now).Sub(s.now) > urgentCommitAfter {
			continue
		}
		served, weight, waiting := one.queue.Demand()
		r := one.stake.Report(s.now, waiting, s.cfg.SinkTimeout)
		r.Class, r.Version, r.Format, r.Ahead = one.Class, s.rules.version, s.keeper.Format(), c.ahead()
		r.Served, r.Weight = served, float64(weight)
		visit.Reports, asking = append(visit.Reports, r), append(asking, one)
	}
	c.busy, c.exchangedAt = true, s.now
	s.io.Exchange(visit, func(grants []quota.Grant, err error) {
		if c.busy = false; err != nil {
			return
		}
		c.took = max(s.now.Sub(c.exchangedAt), c.took*7/8)
		for i, one := range asking {
			one.stake.Grant(s.now, visit.Reports[i], grants[i])
		}
	})
}
