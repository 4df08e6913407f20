package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
)

// leases decides which shards a worker takes and gives up, and whose sessions have ended.
type leases struct {
	view store.View
	// heard is when each other worker's beat was first seen.
	heard  map[store.WorkerID]heartbeat
	lapsed bool
}

type heartbeat struct {
	beat int64
	at   instant
}

// takeoverGap is the least time between an owner's last send and a takeover of its leases.
func (s *session) takeoverGap() time.Duration { return s.Info.TTL * 3 / 10 }

// renewed takes the answer to a commit that was sent at that time.
func (s *session) renewed(view store.View, sent instant) {
	if s.leases.lapsed {
		s.leases.heard = nil // the others may have been cut off as well, and get time to come back
	}
	s.leases.view = view
	// A worker that was cut off learns what changed meanwhile before it sends again.
	if !s.leases.lapsed || view.Version <= s.rulesVersion {
		s.gate.renew(sent.add(s.Info.TTL-s.takeoverGap()), view, s)
	}
	s.Health.Forget(joining)
	heard := make(map[store.WorkerID]heartbeat, len(view.Workers))
	for _, w := range view.Workers {
		if heard[w.ID] = s.leases.heard[w.ID]; heard[w.ID].at == 0 || heard[w.ID].beat != w.Beat {
			heard[w.ID] = heartbeat{w.Beat, s.now}
		}
	}
	s.leases.heard = heard
	for number, row := range view.Shards {
		if row.Owner == s.id && s.shard(number) == nil && s.leaveBy == 0 {
			s.openShard(number)
		}
	}
	if view.Lead == s.id {
		s.startLead()
	}
	s.shed()
	if len(s.wanted()) > 0 {
		s.commits.urgent = true
	}
}

func (s *session) shard(number int) *shard {
	for _, sh := range s.shards {
		if sh.number == number {
			return sh
		}
	}
	return nil
}

// share is how many shards this worker should own. The oldest workers get the remainder.
func (s *session) share() int {
	var staying []store.WorkerID
	for _, w := range s.leases.view.Workers {
		if !w.Status.Leaving && (w.ID == s.id || w.Live(s.leases.view.Now)) {
			staying = append(staying, w.ID)
		}
	}
	rank := slices.Index(staying, s.id)
	if rank < 0 || s.leaveBy != 0 {
		return 0
	}
	share := s.Pool.Shards / len(staying)
	if rank < s.Pool.Shards%len(staying) {
		share++
	}
	return share
}

// shed starts to hand over the shards beyond the worker's share, the least busy first.
func (s *session) shed() {
	kept := slices.DeleteFunc(slices.Clone(s.shards), func(sh *shard) bool { return sh.phase >= draining })
	slices.SortFunc(kept, func(a, b *shard) int { return a.requests - b.requests })
	for _, sh := range kept[:max(len(kept)-s.share(), 0)] {
		sh.drain()
	}
}

// wanted returns the free leases to take.
func (s *session) wanted() (leases []int) {
	view := s.leases.view
	room := s.share() - len(s.shards)
	// Workers start looking at different shards, so that they seldom ask for the same.
	for i := range view.Shards {
		number := (i + int(s.id)*7) % len(view.Shards)
		if view.Shards[number].Owner == 0 && len(leases) < room {
			leases = append(leases, number)
		}
	}
	if view.Lead == 0 && s.leaveBy == 0 && s.commits.confirmed > 0 {
		leases = append(leases, store.Lead)
	}
	return leases
}

// evictions lists the sessions that have expired by the database's clock. This worker's own clock
// checks it both ways: a step forward evicts nobody who still beats, and a step back keeps nobody
// who has been silent for a TTL.
func (s *session) evictions() (evict []store.Eviction) {
	view := s.leases.view
	for _, w := range view.Workers {
		silent := s.commits.startedAt.sub(s.leases.heard[w.ID].at)
		if w.ID != s.id && (silent >= w.TTL || !w.Live(view.Now) && silent >= min(w.TTL/2, 2*time.Second)) {
			evict = append(evict, store.Eviction{Worker: w.ID, Beat: w.Beat})
		}
	}
	return evict
}

func (s *session) planLeases(c *store.Commit) {
	if s.leaveBy == 0 {
		c.Evict, c.Acquire = s.evictions(), s.wanted()
		return
	}
	if s.lead.reading {
		return
	}
	if s.leases.view.Lead == s.id {
		c.Release = append(c.Release, store.Lead)
	}
	c.Leave = len(s.shards) == 0
}

// watchLease notices when the worker has to stop sending, and when it may go on.
func (s *session) watchLease() {
	until := instant(s.gate.until.Load())
	lapsed := until != 0 && s.due(until)
	if lapsed == s.leases.lapsed {
		return
	}
	if s.leases.lapsed = lapsed; !lapsed {
		s.Health.Report("leases", nil)
		return
	}
	s.Health.Report("leases", errors.New("not renewed in time; nothing is sent until the store answers"))
	if s.batchSink == nil {
		return
	}
	// A batch may be many sends, and those not yet begun must not be.
	for _, sh := range s.shards {
		sh.stopSends()
		sh.sendCtx, sh.stopSends = context.WithCancel(s.ctx)
	}
}
