package simulation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/testkit/checker"
)

// evidence is what a storm has left behind.
type evidence struct {
	// all has every message and request, in the order of pool.published and of sends.
	all   checker.History
	sends []request
	// tries has each message's requests.
	tries [][]*request
	dead  map[int]bool
}

func (s *storm) judge() {
	s.all, s.dead, s.tries = s.seen(), s.deadIDs(), make([][]*request, len(s.published))
	s.mu.Lock()
	s.sends = slices.Clone(s.requests)
	s.mu.Unlock()
	for i := range s.sends {
		r := &s.sends[i]
		s.tries[r.id] = append(s.tries[r.id], r)
	}
	s.check("loss", s.all.CheckLoss())
	s.check("idempotency keys", s.all.CheckDuplicates(len(s.sends)))
	s.judgeLimits()
	s.judgeConcurrency()
	for _, tenant := range s.tenants {
		for _, l := range tenant.lanes {
			s.judgeOrder(l, tenant.keyed)
		}
	}
	s.judgeDuplicates()
	s.judgeBlame()
	s.judgeCounters()
	if s.classes {
		s.judgeClasses()
	}
	if s.keepsReceipts {
		s.judgeReceipts()
	}
}

// tell lists a message's requests, for a finding.
func (s *storm) tell(id int) (text string) {
	for _, r := range s.tries[id] {
		text += fmt.Sprintf("\n%9.3f to %.3f %s %s %s attempt %d, lent %t: %v",
			r.at.Sub(s.start).Seconds(), r.answered.Sub(s.start).Seconds(), r.worker.name, r.tenant, r.class, r.attempt, r.lent(), r.err)
	}
	return text
}

// troubled reports whether the request's worker may have failed to store how it ended.
func (r *request) troubled() bool { return r.worker.troubledDuring(r.at, r.answered.Add(time.Second)) }

// lent reports whether its shard may have been handed over while it was in flight.
func (r *request) lent() bool {
	r.worker.mu.Lock()
	defer r.worker.mu.Unlock()
	return r.worker.lent[r.key]
}

func (w *worker) troubledDuring(from, to time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.troubles, func(t span) bool { return !t.from.After(to) && !t.to.Before(from) })
}

// amended returns the history with the requests that amend keeps, as it leaves them.
func (s *storm) amended(amend func(r *request, c *checker.Request) (keep bool)) checker.History {
	h := checker.History{Published: s.all.Published}
	for i := range s.sends {
		if c := s.all.Requests[i]; amend(&s.sends[i], &c) {
			h.Requests = append(h.Requests, c)
		}
	}
	return h
}

// newsTakes is how long one worker may take to learn of an edit, or of what another did. A lost call can
// keep that from it until it times out.
func (s *storm) newsTakes() time.Duration {
	if s.calm {
		return time.Second
	}
	return 2*s.engine.Info.TTL + 16*time.Second
}

// judgeLimits holds the pool to what its workers heard. A crash may forget a debt, and never the estimate.
func (s *storm) judgeLimits() {
	h := s.amended(func(r *request, c *checker.Request) bool {
		if c.Accepted = r.accepted && !r.unanswered; c.Settled && r.troubled() {
			c.Cost = min(c.Cost, s.published[r.id].cost)
		}
		if r.lent() {
			c.Took += s.newsTakes()
		}
		return true
	})
	for _, c := range s.caps {
		scope := c.scope()
		scope.Lag = s.newsTakes()
		s.judgeEras(c.String(), h, []era{{limits: c.limits}}, scope)
	}
	for _, tenant := range s.tenants {
		s.judgeEras(tenant.name, h, tenant.eras, checker.Scope{Tenants: []string{tenant.name}})
		for _, l := range tenant.lanes {
			s.judgeEras(l.tenant+" "+l.class, h, l.eras, l.scope())
		}
	}
}

func (s *storm) judgeEras(whose string, h checker.History, eras []era, scope checker.Scope) {
	scope.Jitter = clockJitter
	for i, e := range eras {
		if scope.To = (time.Time{}); i+1 < len(eras) {
			scope.To = eras[i+1].from
		}
		if e.from.After(s.start) {
			scope.From = e.from.Add(s.newsTakes())
		}
		for _, limit := range e.limits {
			if scope.To.IsZero() || scope.From.Before(scope.To) {
				s.check(whose+", "+spell(limit), h.CheckLimit(limit, scope))
			}
		}
	}
}

// judgeConcurrency counts calls. A cap counts each to its end. For its tenant, one whose worker may
// have lost its shard meanwhile counts only as it starts.
func (s *storm) judgeConcurrency() {
	h := s.amended(func(r *request, _ *checker.Request) bool { return r.leads })
	for _, c := range s.caps {
		if c.concurrency > 0 {
			s.check(c.String(), h.CheckConcurrency(c.concurrency, c.scope()))
		}
	}
	h = s.amended(func(r *request, c *checker.Request) bool {
		if r.worker.troubledDuring(r.at, r.answered) {
			c.Took = 0
		}
		return r.leads
	})
	for _, tenant := range s.tenants {
		if !s.batches {
			s.check(tenant.name, h.CheckConcurrency(tenant.concurrency, checker.Scope{Tenants: []string{tenant.name}}))
		}
		for _, l := range tenant.lanes {
			most := l.concurrency
			if s.batches {
				most = 1
			}
			s.check(l.tenant+" "+l.class, h.CheckConcurrency(most, l.scope()))
		}
	}
	s.check("a worker's calls", s.checkCalls(s.engine.MaxCalls))
}

// checkCalls finds the workers that had more calls in flight than that.
func (s *storm) checkCalls(most int) (err error) {
	calls := map[*worker][]checker.Request{}
	for i, r := range s.sends {
		if r.leads {
			calls[r.worker] = append(calls[r.worker], s.all.Requests[i])
		}
	}
	for _, requests := range calls {
		err = errors.Join(err, checker.History{Requests: requests}.CheckConcurrency(most, checker.Scope{Together: true}))
	}
	return err
}

func (s *storm) judgeOrder(l *lanePlan, keyed bool) {
	// A dead letter that a crash kept from being stored is tried again, like any other duplicate.
	h := s.amended(func(r *request, c *checker.Request) bool {
		if !l.has(r) {
			return false
		}
		c.Accepted = c.Accepted || s.final(r) && r.troubled()
		return true
	})
	switch {
	case s.strict(l):
		s.check("strict order", h.CheckOrder(checker.Strict, 0))
	case keyed:
		s.check("order by key", h.CheckOrder(checker.PerKey, 0))
	default:
		s.check("order of first attempts", h.CheckOrder(checker.FirstAttempts, time.Nanosecond))
	}
}

// judgeDuplicates allows a message to be sent again after it was accepted or skipped only if the
// worker did not hear so, or ran into trouble within a second of hearing it. The ending of a lent call
// depends on other workers too, so any fault may lose it.
func (s *storm) judgeDuplicates() {
	for id, tries := range s.tries {
		for i := 1; i < len(tries); i++ {
			if earlier := tries[i-1]; (earlier.accepted || earlier.skipped) && !earlier.unanswered && !earlier.troubled() && (s.calm || !earlier.lent()) {
				s.t.Errorf("message %d was sent again, though it had been delivered%s", id, s.tell(id))
			}
		}
	}
}

// ending is the outcome that a message's last receipt must have.
func (s *storm) ending(id int) receipt.Outcome {
	switch {
	case s.dead[id]:
		return receipt.Dead
	case s.published[id].skipped:
		return receipt.Skipped
	}
	return receipt.Delivered
}

// costOf is what a delivery of the message comes to.
func (m *sent) costOf() int64 {
	if m.settles {
		return m.realCost
	}
	return m.cost
}

func (s *storm) judgeCounters() {
	ended, cost := map[receipt.Outcome]int64{}, int64(0)
	for id := range s.published {
		if ended[s.ending(id)]++; s.ending(id) == receipt.Delivered {
			cost += s.published[id].costOf()
		}
	}
	totals, published := s.totals(), int64(len(s.published))
	want(s.pool, "received, delivered, skipped, dead and lost",
		[5]int64{totals.Received, totals.Delivered, totals.Dropped, totals.Dead, totals.Lost},
		[5]int64{published, ended[receipt.Delivered], ended[receipt.Skipped], ended[receipt.Dead], 0})
	want(s.pool, "dead letters", int64(len(s.all.Dead)), totals.Dead)
	want(s.pool, "the cost of the deliveries", totals.Cost, cost)
	if totals.Deferred > published {
		s.t.Errorf("%d of %d messages were deferred", totals.Deferred, published)
	}
}

// judgeReceipts expects each message's last receipt, whatever befell the workers. Without faults, each
// request has exactly one.
func (s *storm) judgeReceipts() {
	outcomes := s.outcomes()
	for id, tries := range s.tries {
		var wrong string
		switch got := outcomes[id]; {
		case !slices.Contains(got, s.ending(id)):
			wrong = fmt.Sprint("none says ", s.ending(id))
		case len(got) > len(tries) || s.calm && !s.batches && len(got) < len(tries):
			wrong = fmt.Sprint("its requests are ", len(tries))
		case s.calm && got[len(got)-1] != s.ending(id):
			wrong = fmt.Sprint("the last must say ", s.ending(id))
		default:
			continue
		}
		s.t.Errorf("message %d has the receipts %v, and %s", id, outcomes[id], wrong)
		return
	}
}
