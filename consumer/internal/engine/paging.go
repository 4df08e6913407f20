package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
	"github.com/weir/weir/throttle"
)

const (
	// pageEvery spaces the queries that are not full, so that their rate does not follow the message rate.
	pageEvery = 60 * time.Millisecond
	// A query serves up to pageLanes lanes, and asks for about pageEntries in all.
	pageLanes   = 1024
	pageEntries = 1 << 17
	// pageAhead is how long before its turn a lane needs its first run.
	pageAhead = 3 * time.Second
)

// pages brings runs of the backlog index into memory, for many lanes at a time.
type pages struct {
	waiting   leaky.Queue[*lane]
	busy      bool
	notBefore when.Instant
}

// distantTurn returns the earliest that any message of a lane with only a backlog could go, if that
// is too far off to need the backlog's runs, and else 0. A lane that may have messages to discard needs them,
// and so does one that is failing: an operator may skip its first message.
func (l *lane) distantTurn() when.Instant {
	switch p := l.policy; {
	case !l.queue.OnlyIndexed() || p.TTL > 0 || p.MaxAge > 0 || l.excess > 0 || l.own.PurgeThrough+l.own.Skip > 0 || len(l.shard.borrowed[l]) > 0:
		return 0
	case l.endpoint.Failure().Since != 0:
		return 0
	case l.paused():
		return when.Never
	}
	wait, _ := l.waits(1)
	turn := max(l.s.now.Add(wait), l.closedUntil())
	if turn.Sub(l.s.now) <= pageAhead || wait == throttle.Never || l.endpoint.NotBefore() > l.s.now {
		return 0
	}
	return turn
}

// pageOut lets go of the runs of one of many lanes whose turn is far off.
func (l *lane) pageOut() {
	sh := l.shard
	if !sh.amongMany() || l.queue.PagedOut() || l.distantTurn().Sub(l.s.now) < 2*pageAhead {
		return
	}
	if l.listed.dirty || l.row.savedIn > sh.saving.stored || l.listed.reading || l.listed.paging || sh.moving.below != 0 {
		l.wakeBy(l.s.now.Add(tidyEvery))
		return
	}
	l.queue.PageOut()
}

func (l *lane) wantPage() {
	if !l.listed.paging {
		l.listed.paging = true
		l.s.pages.waiting.Push(l)
	}
}

// startPaging needs the lease from start to end. Without it, the rows may be another owner's.
func (s *session) startPaging() {
	p := &s.pages
	if p.busy || p.waiting.Len() == 0 || !s.leased || !s.await(p.notBefore) {
		return
	}
	var lanes []*lane
	var after []store.RunKey
	var stored []int64
	entries := 0
	for p.waiting.Len() > 0 && len(lanes) < pageLanes {
		if l := p.waiting.Pop(); l.shard.phase == running {
			_, paged := l.queue.Unpaged()
			lanes, stored = append(lanes, l), append(stored, l.shard.saving.stored)
			after = append(after, l.runKey(paged))
			entries = max(entries, l.queue.PageTarget())
		}
	}
	if len(lanes) == 0 {
		return
	}
	if p.busy = true; len(lanes) < pageLanes {
		p.notBefore = s.now.Add(pageEvery)
	}
	s.io.Page(after, min(entries, pageEntries/len(lanes)), func(rows [][]store.Run, err error) {
		if p.busy = false; err != nil {
			p.notBefore = s.now.Add(errand.RetryAfter)
		}
		s.tick()
		for i, l := range lanes {
			if l.listed.paging = false; err == nil && s.leased && l.shard.phase == running {
				l.pageIn(rows[i], stored[i])
			}
			l.touch()
		}
	})
}

// pageIn takes rows that were read once that many of the shard's sets of changes were stored.
func (l *lane) pageIn(rows []store.Run, stored int64) {
	if l.reads.movedIn > stored {
		return // they may name offsets that are about to be trimmed
	}
	if unpaged, _ := l.queue.Unpaged(); len(rows) == 0 && l.reads.addedIn <= stored && unpaged > 0 {
		l.lose(l.queue.LoseUnpaged(), "backlog index")
	}
	l.queue.PageIn(rows)
}
