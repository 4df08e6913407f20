package engine

import (
	"errors"

	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

// tenure is how a session stands with the pool, beyond what its lease.Keeper knows.
type tenure struct {
	// lapsed says that the worker has noticed the end of its term.
	lapsed bool
	// leaveBy is set once the worker is stopping, and intakeEnded once another intake may start.
	leaveBy     when.Instant
	intakeEnded bool
	// classless says that the log has been told why messages get no class.
	classless bool
}

func (s *session) leaving() bool { return s.tenure.leaveBy != 0 }

func (s *session) leave() {
	s.cfg.Log.Info("stopping")
	s.cfg.Health.Note("stopping", "handing over")
	s.tenure.leaveBy = s.now.Add(s.cfg.DrainTimeout + leaveGrace)
	s.keeper.Leave()
	s.io.StopIntake(func() { s.tenure.intakeEnded, s.commits.urgent = true, true })
	for _, sh := range s.shards {
		sh.drain()
	}
	s.commits.urgent = true
}

// renewed takes the answer to a commit.
func (s *session) renewed(view store.View, sent lease.Reading) {
	s.keeper.Renewed(view, sent, s.clock.Read())
	s.setRoom(view)
	s.sink.account.Hear(view.Workers)
	s.extendTerm()
	s.forgetLoans(view)
	s.cfg.Health.Forget(joining)
	for number, row := range view.Shards {
		if row.Owner == s.id && s.shard(number) == nil && (!s.leaving() || s.awaitsEndings(number)) && !s.commits.doubts(number) {
			s.openShard(number)
		}
	}
	if s.keeper.Leads() {
		s.io.Lead(view.Shards)
	}
	var kept []lease.Load
	for _, sh := range s.shards {
		if sh.hearOfLoans(); sh.phase < draining && (!s.leaving() || !s.awaitsEndings(sh.number)) {
			kept = append(kept, lease.Load{Shard: sh.number, Calls: sh.calls})
		}
	}
	for _, load := range s.keeper.Shed(kept) {
		s.shard(load.Shard).drain()
	}
	if len(s.keeper.Take(len(s.shards))) > 0 {
		s.commits.urgent = true
	}
}

func (s *session) extendTerm() {
	s.keeper.Extend(s.rules.version)
	s.io.SetTerm(s.keeper.Term())
	s.tick()
}

func (s *session) shard(number int) *shard {
	for _, sh := range s.shards {
		if sh.number == number {
			return sh
		}
	}
	return nil
}

func (s *session) planLeases(c *store.Commit) {
	c.Evict, c.Acquire = s.keeper.Evict(s.now), append(s.keeper.Take(len(s.shards)), s.reclaim()...)
	if !s.tenure.intakeEnded {
		return
	}
	if s.keeper.Leads() {
		c.Release = append(c.Release, store.Lead)
	}
	c.Leave = len(s.shards)+len(s.lenders) == 0 && len(s.commits.doubted) == 0 && s.caps.settled()
}

// watchLease notices when the worker has to stop sending, and when it may go on.
func (s *session) watchLease() {
	term := s.keeper.Term()
	s.await(term.Pool)
	lapsed := term != lease.Term{} && !s.leased
	if lapsed == s.tenure.lapsed {
		return
	}
	if s.tenure.lapsed = lapsed; !lapsed {
		s.cfg.Health.Report("leases", nil)
		return
	}
	s.cfg.Health.Report("leases", errors.New("not renewed in time; nothing is sent until the store answers"))
	if !s.io.Batches() {
		return
	}
	// A batch may be many sends, and those not yet begun must not be.
	for _, sh := range s.shards {
		sh.io.CutSends()
	}
}
