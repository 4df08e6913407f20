package simulation

import (
	"slices"
	"strconv"
	"time"

	"github.com/weir/weir/internal/testkit/checker"
)

func (s *storm) judge() {
	all := s.seen()
	s.check("loss", all.CheckLoss())
	s.check("idempotency keys", all.CheckDuplicates(len(all.Requests)))
	for _, limit := range s.cap {
		s.check("shared cap", all.CheckLimit(limit, checker.Scope{Together: true, Jitter: clockJitter}))
	}
	for _, tenant := range s.tenants {
		s.judgeTenant(tenant)
	}
	s.judgeDuplicates()
	s.judgeDeadLetters(all.Dead)

	totals := s.totals()
	published := int64(len(s.published))
	want(s.pool, "received, done and lost", [3]int64{totals.Received, totals.Delivered + totals.Dead, totals.Lost}, [3]int64{published, published, 0})
	want(s.pool, "dead letters", int64(len(all.Dead)), totals.Dead)
	if totals.Deferred > published {
		s.t.Errorf("%d of %d messages were deferred", totals.Deferred, published)
	}
}

func (s *storm) judgeTenant(tenant *tenantPlan) {
	h := s.seen(tenant.name)
	for i, e := range tenant.eras {
		scope := checker.Scope{Jitter: clockJitter}
		if i > 0 {
			// A lost call can keep an edit from a worker until it times out.
			if scope.From = e.from.Add(time.Second); !s.calm {
				scope.From = e.from.Add(2*s.engine.Info.TTL + 16*time.Second)
			}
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
	// A dead letter that a crash kept from being stored is tried again, like any other duplicate.
	for i, r := range s.requestsOf(tenant.name) {
		h.Requests[i].Accepted = r.accepted || r.final
	}
	switch {
	case tenant.concurrency == 1 || s.batches:
		s.check("strict order", h.CheckOrder(checker.Strict, 0))
	case tenant.keyed:
		s.check("order by key", h.CheckOrder(checker.PerKey, 0))
	default:
		s.check("order of first attempts", h.CheckOrder(checker.FirstAttempts, time.Nanosecond))
	}
}

// judgeDuplicates allows a message to be sent again after it was accepted only if the worker
// did not hear so, or ran into trouble within a second of hearing it.
func (s *storm) judgeDuplicates() {
	s.mu.Lock()
	requests := slices.Clone(s.requests)
	s.mu.Unlock()
	accepted := map[int]request{}
	for _, r := range requests {
		if earlier, again := accepted[r.id]; again && !earlier.unanswered && !earlier.worker.troubledDuring(earlier.at, earlier.answered.Add(time.Second)) {
			s.t.Errorf("%s sent message %d at %s, though %s had delivered it at %s", r.worker.name, r.id, r.at.Sub(s.start), earlier.worker.name, earlier.at.Sub(s.start))
		}
		if delete(accepted, r.id); r.accepted {
			accepted[r.id] = r
		}
	}
}

// judgeDeadLetters allows only those that the sink rejected, or failed at their last attempt.
func (s *storm) judgeDeadLetters(dead []checker.Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	final := map[string]bool{}
	for _, r := range s.requests {
		if r.final {
			final[strconv.Itoa(r.id)] = true
		}
	}
	for _, ref := range dead {
		if !final[ref.ID] {
			s.t.Errorf("%v is a dead letter, though the sink gave no cause", ref)
		}
	}
}

func (p *pool) requestsOf(tenant string) []request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r request) bool { return r.tenant != tenant })
}

func (w *worker) troubledDuring(from, to time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.troubles, func(t span) bool { return !t.from.After(to) && !t.to.Before(from) })
}
