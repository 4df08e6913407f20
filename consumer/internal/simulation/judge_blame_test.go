package simulation

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

// fewRejections is how many answers of 400 in a row one owner believes.
const fewRejections = 5

// judgeBlame judges whom the workers had bear each refusal.
func (s *storm) judgeBlame() {
	for id := range s.dead {
		if !slices.ContainsFunc(s.tries[id], s.final) {
			s.t.Errorf("message %d is a dead letter, though the sink gave no cause%s", id, s.tell(id))
		}
	}
	for _, tries := range s.tries {
		for i := 1; i < len(tries); i++ {
			s.judgeAttempt(tries[:i], tries[i])
		}
		if len(tries) > 0 {
			s.judgeStatedWait(tries[0])
		}
	}
	s.judgeRunsOf400()
}

// final reports whether the answer may have made a dead letter. A busy one may only of a message that
// is always refused: never of one that met a rate limit, an outage or bad luck.
func (s *storm) final(r *request) bool {
	switch {
	case r.rejected:
		return true
	case r.attempt < s.engine.MaxAttempts || r.unclear:
		return false
	case r.unanswered:
		return true
	case r.busy != nil:
		return !r.answer.Unsent && (s.published[r.id].poison != 0 || s.alwaysPanics(r.id))
	}
	return !r.accepted && !r.skipped
}

// scopeOf returns whom the answer to a request was about.
func (s *storm) scopeOf(r *request) delivery.Scope {
	if r.busy == nil {
		return delivery.ScopeTenant
	}
	return cmp.Or(r.busy.Scope, s.engine.BusyScope)
}

// concerns reports whether the answer to r was about the other request's lane too.
func (s *storm) concerns(r, other *request) bool {
	scope := s.scopeOf(r)
	return scope == delivery.ScopePool || r.class == other.class && (scope == delivery.ScopeClass || r.tenant == other.tenant)
}

// judgeAttempt allows a busy answer to use an attempt only if the message was refused before, and
// another has been delivered since. An owner may also go by what an earlier one had found.
func (s *storm) judgeAttempt(earlier []*request, next *request) {
	first, last := earlier[0], earlier[len(earlier)-1]
	if last.busy == nil || last.unanswered || next.worker != last.worker || next.attempt <= last.attempt || last.troubled() {
		return
	}
	inherited := last.attempt > 2 && (first.worker != last.worker || last.worker.tookShard(first.at, last.at))
	passed := len(earlier) > 1 && (inherited || slices.ContainsFunc(s.sends, func(r request) bool {
		return r.accepted && s.concerns(last, &r) && !r.answered.Before(first.at) && !r.answered.After(last.answered)
	}))
	if last.answer.Unsent || !passed {
		s.t.Errorf("message %d used an attempt on a busy answer at %s, which was not its own fault%s", last.id, last.at.Sub(s.start), s.tell(last.id))
	}
}

// tookShard reports whether the worker became an owner in that time, which it can do again of a shard that it had.
func (w *worker) tookShard(from, to time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.loaded, func(at time.Time) bool { return at.After(from) && !at.After(to) })
}

// judgeStatedWait takes a message's first request, whose refusal cannot be put down to the message alone.
// A wait that it states holds its lane, and any others that it concerns from when their workers have heard.
func (s *storm) judgeStatedWait(r *request) {
	if r.answer.Wait <= 0 || r.unanswered || r.troubled() || r.lent() {
		return
	}
	until := r.answered.Add(r.answer.Wait - clockJitter)
	from, _ := slices.BinarySearchFunc(s.sends, r.answered.Add(1), func(r request, t time.Time) int { return r.at.Compare(t) })
	for _, next := range s.sends[from:] {
		if !next.at.Before(until) {
			return
		}
		heard := next.worker == r.worker || s.calm && next.at.Sub(r.answered) > s.newsTakes()
		if next.tenant == r.tenant && next.class == r.class || s.concerns(r, &next) && heard {
			s.t.Errorf("%s sent message %d at %s, though %s was told at %s to wait for %s (message %d)",
				next.worker.name, next.id, next.at.Sub(s.start), r.worker.name, r.answered.Sub(s.start), r.answer.Wait, r.id)
			return
		}
	}
}

// judgeRunsOf400 allows each owner to bury a few of a lane's messages in one.
func (s *storm) judgeRunsOf400() {
	type run struct {
		*mood
		tenant, class string
	}
	buried := map[run]int{}
	for id := range s.dead {
		if tries := s.tries[id]; len(tries) == 1 && tries[0].answer.Presumed {
			r := tries[0]
			buried[run{s.moodOf(r.tenant, r.class, r.at), r.tenant, r.class}]++
		}
	}
	for r, n := range buried {
		if owners := 1 + r.loads[1] - r.loads[0]; n > owners*fewRejections {
			s.t.Errorf("the run of 400 from %s made %d dead letters of %s, which had at most %d owners", r.from.Sub(s.start), n, r.tenant, owners)
		}
	}
}
