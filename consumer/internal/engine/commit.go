package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

const (
	// commitEvery is the tick. When something waits for a commit, it comes after urgentCommitAfter.
	commitEvery, urgentCommitAfter = 250 * time.Millisecond, 40 * time.Millisecond
)

// forever keeps a tenant's row in what a next owner loads.
var forever = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

// commits stores the worker's state, one commit at a time.
type commits struct {
	// number is the latest commit's, and confirmed that of the last one known to have applied.
	number, confirmed int64
	startedAt         instant
	urgent            bool
}

// commit is a store.Commit, and what to do once it is confirmed.
type commit struct {
	store.Commit
	prepaid []*lane
	trims   map[*shard]*trim
	added   store.Counters
	rows    int
}

// commitRows is the size past which a commit takes only what it must. Postgres writes that many
// rows in about a thirtieth of the lease's TTL.
func (s *session) commitRows() int { return int(s.Info.TTL / time.Millisecond) }

func (s *session) startCommit() {
	done := slices.ContainsFunc(s.shards, (*shard).drained)
	if s.commits.confirmed < s.commits.number {
		return
	}
	wait := min(commitEvery, s.Info.TTL/8)
	if s.commits.urgent || done {
		wait = urgentCommitAfter
	}
	if !s.due(s.commits.startedAt.add(wait)) {
		return
	}
	s.commits.number++
	s.commits.startedAt, s.commits.urgent = s.now, false
	c := s.snapshot()
	s.running.Go(func() { s.store(c) })
}

// snapshot takes all changes since the last commit. Each shard's are all or none, so that its
// cursor, open messages, index and counters always agree.
func (s *session) snapshot() *commit {
	c := &commit{trims: make(map[*shard]*trim)}
	c.Worker, c.Number, c.Status = s.id, s.commits.number, s.status()
	var stored, waiting []*shard
	for _, sh := range s.shards {
		if c.rows >= s.commitRows() {
			waiting, s.commits.urgent = append(waiting, sh), true
			continue
		}
		release := sh.drained()
		sh.snapshot(c, release)
		if release {
			c.Release = append(c.Release, sh.number)
			sh.close()
		} else {
			stored = append(stored, sh)
		}
	}
	s.shards = append(waiting, stored...)
	s.planLeases(&c.Commit)
	return c
}

func (s *session) status() store.WorkerStatus {
	s.outage.expire(s)
	return store.WorkerStatus{
		Leaving: s.leaveBy != 0, Clock: s.now.time(), Skew: s.clock.skew, Problems: s.Health.Problems(),
		Slots: s.slots.size, SlotsUsed: s.slots.used, Buffer: s.Buffer, BufferUsed: s.buffer.total(), Lag: s.lead.lag,
	}
}

func (sh *shard) snapshot(c *commit, release bool) {
	if !sh.recovered {
		return
	}
	if release {
		for _, l := range sh.lanes {
			if l.nextCost = 0; l.meter.Prepaid() {
				l.markDirty()
			}
		}
	}
	// Rows that can wait fill what room there is, and a little more, so that they never starve.
	room := func() int { return max(sh.s.commitRows()-c.rows, sh.rows()+256) }
	for most := room(); sh.stale.Len() > 0 && (release || sh.rows() < most); {
		l := sh.stale.Pop()
		l.stale = false
		l.markDirty()
	}
	if release {
		sh.catchUpForRelease()
	} else {
		sh.journalPlainLanes()
		sh.catchUp(room())
	}
	c.rows += sh.rows()
	sh.answerPurges()
	sh.records = slices.DeleteFunc(sh.records, func(rec *openRecord) bool { return rec.open.len == 0 })
	if t := sh.planTrim(); t != nil {
		c.trims[sh] = t
	}
	summary := sh.summarize()
	if !sh.changed && summary == sh.summary {
		return
	}
	changes := sh.changes
	changes.Shard = sh.number
	changes.ShardState = store.ShardState{ShardSummary: summary, State: sh.encode(sh.s.routing())}
	changes.Tenants = make([]store.TenantCommit, len(sh.dirty))
	for i, l := range sh.dirty {
		changes.Tenants[i] = l.snapshot(c)
	}
	changes.Journal = sh.journal.snapshot()
	c.added.Add(changes.Added())
	c.Shards = append(c.Shards, changes)
	sh.taken++
	sh.changed, sh.changes, sh.dirty, sh.summary = false, store.ShardCommit{}, nil, summary
}

// commitIsFull reports whether changes have to be stored before more messages are admitted.
func (s *session) commitIsFull() bool {
	rows := 0
	for _, sh := range s.shards {
		rows += sh.rows()
	}
	full := rows >= s.commitRows()
	s.commits.urgent = s.commits.urgent || full
	return full
}

// rows counts what the shard's next commit has to write.
func (sh *shard) rows() int { return len(sh.dirty) + len(sh.changes.PutRuns) + len(sh.changes.Dead) }

func (l *lane) snapshot(c *commit) store.TenantCommit {
	now := l.s.now
	limiter, prepaid, err := l.meter.Checkpoint(now.time(), l.nextCost)
	if err != nil {
		l.s.end(fmt.Errorf("store the limiter of tenant %q: %w", l.tenant, err))
	}
	state := laneState{
		prepaid: prepaid, indexed: l.count[indexed], open: l.count.open().count,
		lastIndexed: l.lastIndexed, purgeThrough: l.purgeThrough, notBefore: l.notBefore, progress: l.progress(),
	}
	if state.maxBacklog = l.policy.MaxBacklog; l.excess > 0 {
		state.maxBacklog = -1
	}
	if l.pacer != nil {
		state.pace = l.pacer.Rate
	}
	t := store.TenantCommit{
		TenantState: store.TenantState{
			Tenant: l.tenant, Limiter: limiter, State: state.encode(), KeepUntil: forever, Status: l.status(),
		},
		Add: l.uncommitted, LastError: l.lastError, LastErrorAt: l.lastErrorAt.time(),
	}
	t.Add.Add(l.shard.journal.settle(l.tenant))
	if prepaid != nil {
		c.prepaid = append(c.prepaid, l)
	} else if l.count.total().count == 0 {
		t.KeepUntil = l.remembersUntil().time()
	}
	l.uncommitted, l.lastError, l.dirty = store.Counters{}, "", false
	l.rowHasState = !l.plain()
	return t
}

// store repeats the commit until it is answered. It may have applied unanswered; its number
// makes the repeat harmless.
func (s *session) store(c *commit) {
	for {
		sent := s.clock.now()
		ctx, cancel := context.WithTimeout(s.ctx, s.Info.TTL/2)
		view, err := s.Store.Commit(ctx, &c.Commit)
		cancel()
		received := s.clock.now()
		switch {
		case s.ctx.Err() != nil:
		case c.Leave && (err == nil || errors.Is(err, store.ErrFenced)):
			s.post(func() { s.end(nil) })
		case errors.Is(err, store.ErrFenced):
			s.post(func() { s.end(err) })
		case err == nil:
			s.Health.Report("store", nil)
			s.Observer.Committed(received.sub(sent), c.added)
			s.post(func() { s.confirmed(c, view, sent, received) })
		default:
			s.Health.Report("store", fmt.Errorf("commit: %w", err))
			if wait.For(s.ctx, s.Info.TTL/20) {
				continue
			}
		}
		return
	}
}

func (s *session) confirmed(c *commit, view store.View, sent, received instant) {
	s.commits.confirmed = c.Number
	s.clock.observe(s.id, view, sent, received, len(s.shards) == 0)
	for _, sh := range s.shards {
		sh.stored = sh.taken
	}
	for _, l := range c.prepaid {
		l.meter.Confirm()
		s.touch(l)
	}
	for _, changes := range c.Shards {
		for i := range changes.Dead {
			s.buffer.dead -= deadSize(&changes.Dead[i])
		}
	}
	for sh, t := range c.trims {
		sh.startTrim(t)
	}
	s.renewed(view, sent)
	s.poll(view.Version)
}
