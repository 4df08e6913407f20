package engine

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/when"
)

// checkWork is about how many messages a check may visit for each step, with a lane counting as
// laneWork. A worker that has more is checked every so many steps.
const checkWork, laneWork = 64, 4

// auditor works out afresh what the loop keeps up to date, and reports the first difference.
type auditor struct {
	report func(violation error)
	// debt is the work of the last check that steps have yet to pay for.
	debt int
}

func (a *auditor) afterStep(s *session) {
	if a.report == nil {
		return
	}
	if a.debt -= checkWork; a.debt > 0 {
		return
	}
	var audit fifo.Audit
	if err := s.check(&audit); err != nil {
		a.report(err)
		a.report = nil
	}
	a.debt = audit.Work
}

func (s *session) check(audit *fifo.Audit) error {
	var weight int
	for _, sh := range s.shards {
		ready, calls := 0, 0
		for _, l := range sh.lanes {
			audit.Queue(&l.queue)
			if err := cmp.Or(audit.Err, l.checkAwake(), l.checkFamily()); err != nil {
				return fmt.Errorf("lane %q: %w", l.name(), err)
			}
			if audit.Work, calls = audit.Work+laneWork, calls+l.endpoint.Calls(); l.seat.Ready() {
				ready, weight = ready+1, weight+l.policy.Weight
			}
		}
		if audit.Books(sh.books); audit.Err != nil {
			return fmt.Errorf("shard %d: %w", sh.number, audit.Err)
		}
		if ready != sh.ready || calls != sh.calls {
			return fmt.Errorf("shard %d counts %d ready lanes and %d calls, but has %d and %d", sh.number, sh.ready, sh.calls, ready, calls)
		}
	}
	if counted := s.slots.Weight(); counted != weight {
		return fmt.Errorf("the slots count a weight of %d, but the ready lanes have %d", counted, weight)
	}
	audit.Buffer(s.buffer)
	return cmp.Or(audit.Err, s.checkCaps())
}

// checkCaps wants each wait and each pass to be that of a lane in a running shard.
func (s *session) checkCaps() error {
	if len(s.caps.known) == 0 {
		return nil
	}
	waiting, passes := make(map[*sharedCap]int), make(map[*sharedCap]int)
	for _, sh := range s.shards {
		for _, l := range sh.lanes {
			for i := 0; sh.phase == running && l.capping != nil && i < len(l.capping.waiters); i++ {
				if w, one := &l.capping.waiters[i], l.capping.caps[i]; w.Waits() {
					waiting[one]++
				} else if w.Called() {
					passes[one]++
				}
			}
		}
	}
	for _, one := range s.caps.known {
		if _, _, counted := one.queue.Demand(); counted != waiting[one] || one.stake.Reserved() != passes[one] {
			return fmt.Errorf("the cap %q counts %d waiting lanes and %d passes, but has %d and %d", one.Class, counted, one.stake.Reserved(), waiting[one], passes[one])
		}
	}
	return nil
}

func (l *lane) checkFamily() error {
	if !l.headsFamily() {
		return nil
	}
	calls := 0
	for member := range l.kin.lanes {
		if calls += member.calls(); l.shard.lanes[member.name()] != member {
			return fmt.Errorf("its class %q is not in the shard", member.class)
		}
	}
	if calls != l.kin.calls {
		return fmt.Errorf("its family counts %d calls, but has %d", l.kin.calls, calls)
	}
	return nil
}

func (l *lane) awaitsCommit() bool {
	for l := range l.withRoot {
		if l.row.stale || l.listed.dirty || l.account.Prepaid() {
			return true
		}
	}
	return false
}

// checkAwake wants something to be under way that will have the lane reviewed once it can go on.
func (l *lane) checkAwake() error {
	count, in := l.queue.Count(), l.listed
	switch {
	case l.shard.phase != running:
		return nil
	case count.Parked().Count > 0 && !in.parked:
		return errors.New("nothing will read its parked messages")
	case count.Outbound().Count > 0 && !in.outbound && !l.shard.deferring.busy:
		return errors.New("nothing will defer its outbound messages")
	case count.Len() == 0 || in.touched || l.seat.Ready() || l.wakeAt() <= l.s.now:
		return nil
	}
	v := l.mayGo()
	var awake bool
	switch v.obstacle {
	case paused, callsFull:
		awake = true // an edit touches it, and so does an answer
	case outranked:
		awake = l.kin.place.InLine() || l.wakeAt() <= v.until || l.wakeAt() != when.Never && v.until == when.Never
	case backingOff, limited:
		awake = l.wakeAt() <= v.until || l.awaitsPass() // it cannot go without one, which touches it
	case unpaid:
		awake = l.awaitsCommit()
	case capSpent, accountBusy, offHours: // which befall a lane unseen, while it waits for something else
		awake = l.awaitsPass() || l.wakeAt() != when.Never || in.reading || l.calls() > 0 || l.awaitsCommit() || l.kin != nil && l.kin.place.InLine()
	case noMessage:
		awake = l.wakeAt() <= v.retryAt &&
			(v.retryAt != when.Never || l.calls() > 0 || in.paging || count.Outbound().Count+count.Parked().Count > 0)
	case none, unwanted, tooCostly, unread:
		// A read ends in a review, and the next message may change while one is under way.
		awake = in.reading || l.wakeAt() <= l.s.now.Add(readRetry) || v.obstacle == unwanted && l.wakeAt() != when.Never
	}
	if !awake {
		return fmt.Errorf("it has work and is asleep: obstacle %d, timer in %s, lists %+v", v.obstacle, l.wakeAt().Sub(l.s.now), in)
	}
	return nil
}
