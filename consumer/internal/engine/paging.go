package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
)

const (
	// pageEvery spaces the queries, so that their rate does not follow the message rate.
	pageEvery = 60 * time.Millisecond
	// A query serves up to pageLanes lanes, and asks for about pageEntries in all.
	pageLanes   = 1024
	pageEntries = 1 << 17
)

// pages brings runs of the backlog index into memory, for many lanes at a time.
type pages struct {
	waiting   leaky.Queue[*lane]
	busy      bool
	notBefore instant
}

func (l *lane) wantPage() {
	if !l.paging {
		l.paging = true
		l.s.pages.waiting.Push(l)
	}
}

func (s *session) startPaging() {
	p := &s.pages
	if p.busy || p.waiting.Len() == 0 || !s.due(p.notBefore) {
		return
	}
	var lanes []*lane
	var after []store.RunKey
	var stored []int64
	entries := 0
	for p.waiting.Len() > 0 && len(lanes) < pageLanes {
		if l := p.waiting.Pop(); l.shard.phase == running {
			lanes, stored = append(lanes, l), append(stored, l.shard.stored)
			after = append(after, store.RunKey{Tenant: l.tenant, First: l.paged})
			entries = max(entries, l.pageTarget())
		}
	}
	if len(lanes) == 0 {
		return
	}
	p.busy, p.notBefore = true, s.now.add(pageEvery)
	s.spawn(s.ctx, func(ctx context.Context) func() {
		rows, err := s.queryRuns(ctx, after, min(entries, pageEntries/len(lanes)))
		s.report(ctx, "backlog index", err)
		return func() {
			p.busy = false
			for i, l := range lanes {
				l.paging = false
				if err == nil && l.shard.phase == running {
					l.pageIn(rows[i], stored[i])
				}
				s.touch(l)
			}
			if err != nil {
				p.notBefore = s.now.add(retryAfter)
			}
		}
	})
}

func (s *session) queryRuns(ctx context.Context, after []store.RunKey, entries int) ([][]store.Run, error) {
	pages, err := s.Store.Runs(ctx, after, entries)
	if err != nil {
		return nil, fmt.Errorf("read the backlog index: %w", err)
	}
	for _, rows := range pages {
		if err := checkRuns(rows); err != nil {
			return nil, err
		}
	}
	return pages, nil
}

func checkRuns(rows []store.Run) error {
	for _, row := range rows {
		entries, err := decodeEntries(row.Entries)
		if err != nil {
			return fmt.Errorf("read the backlog index of tenant %q: %w", row.Tenant, err)
		}
		if len(entries) != row.Count {
			return fmt.Errorf("a run of tenant %q has %d entries and a count of %d", row.Tenant, len(entries), row.Count)
		}
	}
	return nil
}

// pageIn takes rows that were read once that many of the shard's sets of changes were stored.
func (l *lane) pageIn(rows []store.Run, stored int64) {
	if l.movedIn > stored {
		return // they may name offsets that are about to be trimmed
	}
	if len(rows) == 0 && l.addedIn <= stored && l.unpaged.count > 0 {
		l.lose(l.unpaged.count, "backlog index")
		l.count[indexed] = l.count[indexed].minus(l.unpaged)
		l.shard.count[indexed] = l.shard.count[indexed].minus(l.unpaged)
		l.unpaged = tally{}
	}
	for _, row := range rows {
		if row.First <= l.paged || l.unpaged.count <= 0 || l.unexpandedCount >= l.pageTarget() {
			continue
		}
		r := l.runOf(row)
		if l.inherited != nil {
			delete(l.inherited.done, r.first)
		}
		for i, e := range r.entries() {
			if !r.done.has(i) {
				l.unpaged.add(&e, -1)
			}
		}
		l.addRun(r)
	}
}

// runOf returns a run that is not paged in, with the progress that another owner made on it.
func (l *lane) runOf(row store.Run) *run {
	r := &run{first: row.First, count: row.Count, data: row.Entries}
	if l.inherited != nil {
		r.done = l.inherited.done[row.First]
	}
	return r
}
