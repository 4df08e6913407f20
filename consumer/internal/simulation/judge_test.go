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
	s.judgeOrder()
	s.judgeDuplicates()
	s.judgeBlame()
	s.judgeCounters()
	if s.keepsReceipts {
		s.judgeReceipts()
	}
}

// tell lists a message's requests, for a finding.
func (s *storm) tell(id int) (text string) {
	for _, r := range s.tries[id] {
		text += fmt.Sprintf("\n%9.3f to %.3f %s %s attempt %d: %v", r.at.Sub(s.start).Seconds(), r.answered.Sub(s.start).Seconds(), r.worker.name, r.tenant, r.attempt, r.err)
	}
	return text
}

// troubled reports whether the request's worker may have failed to store how it ended.
func (r *request) troubled() bool { return r.worker.troubledDuring(r.at, r.answered.Add(time.Second)) }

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
		return true
	})
	for _, limit := range s.cap {
		s.check("shared cap", h.CheckLimit(limit, checker.Scope{Together: true, Jitter: clockJitter, Lag: s.newsTakes()}))
	}
	for _, tenant := range s.tenants {
		for i, e := range tenant.eras {
			scope := checker.Scope{Tenants: []string{tenant.name}, Jitter: clockJitter}
			if i > 0 {
				scope.From = e.from.Add(s.newsTakes())
			}
			if i+1 < len(tenant.eras) {
				scope.To = tenant.eras[i+1].from
			}
			for _, limit := range e.limits {
				if scope.To.IsZero() || scope.From.Before(scope.To) {
					s.check("limit "+spell(limit), h.CheckLimit(limit, scope))
				}
			}
		}
	}
}

// judgeConcurrency counts calls. One whose worker may have lost its shard meanwhile counts only as it starts.
func (s *storm) judgeConcurrency() {
	h := s.amended(func(r *request, c *checker.Request) bool {
		if r.worker.troubledDuring(r.at, r.answered) {
			c.Took = 0
		}
		return r.leads
	})
	for _, tenant := range s.tenants {
		most := tenant.concurrency
		if s.batches {
			most = 1
		}
		s.check("concurrency", h.CheckConcurrency(most, checker.Scope{Tenants: []string{tenant.name}}))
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

func (s *storm) judgeOrder() {
	for _, tenant := range s.tenants {
		// A dead letter that a crash kept from being stored is tried again, like any other duplicate.
		h := s.amended(func(r *request, c *checker.Request) bool {
			c.Accepted = c.Accepted || s.final(r) && r.troubled()
			return r.tenant == tenant.name
		})
		switch {
		case s.strict(tenant):
			s.check("strict order", h.CheckOrder(checker.Strict, 0))
		case tenant.keyed:
			s.check("order by key", h.CheckOrder(checker.PerKey, 0))
		default:
			s.check("order of first attempts", h.CheckOrder(checker.FirstAttempts, time.Nanosecond))
		}
	}
}

// judgeDuplicates allows a message to be sent again after it was accepted or skipped only if the
// worker did not hear so, or ran into trouble within a second of hearing it.
func (s *storm) judgeDuplicates() {
	for id, tries := range s.tries {
		for i := 1; i < len(tries); i++ {
			if earlier, r := tries[i-1], tries[i]; (earlier.accepted || earlier.skipped) && !earlier.unanswered && !earlier.troubled() {
				s.t.Errorf("%s sent message %d at %s, though %s had delivered it at %s", r.worker.name, id, r.at.Sub(s.start), earlier.worker.name, earlier.at.Sub(s.start))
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
