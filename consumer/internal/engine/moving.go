package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/store"
)

const (
	// moveSlack is how much garbage a slow tenant may pin before its records are moved.
	moveSlack = 4 << 20
	// One move takes up to this much.
	moveRuns  = 256
	moveBytes = 4 << 20
)

// moving serves delay logs of which only a prefix can be cut. When a slow tenant pins a mostly
// dead log, its oldest runs are copied to the tail and the index is pointed at the copies.
type moving struct {
	// recordSize is a running mean, in bytes.
	recordSize int64
	// Runs that start before moveBelow are to be moved; 0 if none.
	moveBelow int64
	// moveAfter numbers the set of changes that has to be stored before the next move.
	moveAfter int64
}

// movedRun is a run's row, and the offsets of its entries' copies.
type movedRun struct {
	row     store.Run
	entries []entry
}

// considerMove looks at the span of the log that a trim has just had to keep.
func (sh *shard) considerMove(floor, end int64) {
	live := sh.count[indexed]
	if live.count == 0 {
		return
	}
	if sh.recordSize == 0 {
		sh.recordSize = live.bytes / live.count
	}
	slack := min(moveSlack, sh.s.DelayMaxBytes/int64(4*sh.s.Pool.Shards))
	if dead := (end - floor - live.count) * sh.recordSize; dead > max(slack, live.bytes) {
		// Halving the garbage each time bounds how often a record is copied.
		sh.moveBelow = end - live.count - dead/2/sh.recordSize
	}
}

// startMove takes the place of an append, and reports whether it did.
func (sh *shard) startMove() bool {
	s, below := sh.s, sh.moveBelow
	if below == 0 || sh.stored < sh.moveAfter {
		return false
	}
	sh.appending = true
	s.spawn(sh.sendCtx, func(ctx context.Context) func() {
		moved, end, err := sh.copyRuns(ctx, below)
		s.report(ctx, sh.part("moving"), err)
		return func() {
			sh.appending = false
			if sh.phase == closed {
				return
			}
			if err != nil || len(moved) == 0 {
				sh.moveBelow = 0 // the next trim decides again
			}
			if end != (broker.Position{}) {
				sh.end = end
			}
			for _, m := range moved {
				sh.repoint(m)
			}
			sh.untrimmed[""], sh.moveAfter = s.now, sh.taken+1
			sh.changed = true
		}
	})
	return true
}

// copyRuns runs beside the loop.
func (sh *shard) copyRuns(ctx context.Context, below int64) (moved []movedRun, end broker.Position, err error) {
	rows, err := sh.s.Store.LowestRuns(ctx, sh.number, moveRuns)
	if err == nil {
		err = checkRuns(rows)
	}
	if err != nil {
		return nil, end, fmt.Errorf("read the backlog index: %w", err)
	}
	rows = slices.DeleteFunc(rows, func(row store.Run) bool { return row.Low >= below })
	live := make([][]entry, len(rows))
	if !sh.ask(func() bool { sh.liveEntries(rows, live); return true }) {
		return nil, end, nil
	}
	var copies []broker.Record
	var copied []*entry
	var bytes int64
	for n, row := range rows {
		if bytes >= moveBytes {
			break
		}
		entries := live[n]
		records, err := sh.s.readRecords(ctx, sh.number, row.Tenant, entries)
		if err != nil {
			return nil, end, err
		}
		for i, record := range records {
			entries[i].offset = goneOffset
			if record.Tenant = row.Tenant; len(record.Envelope) > 0 {
				copies, copied, bytes = append(copies, record), append(copied, &entries[i]), bytes+entries[i].size
			}
		}
		moved = append(moved, movedRun{row, entries})
	}
	if len(copies) == 0 {
		return moved, end, nil
	}
	log, offsets, err := sh.appendRecords(ctx, copies)
	if err != nil {
		return nil, end, err
	}
	for i, e := range copied {
		e.offset = offsets[i]
	}
	return moved, broker.Position{Log: log, Offset: offsets[len(offsets)-1] + 1}, nil
}

// liveEntries decodes each row into live, with goneOffset for the entries that need no copy.
func (sh *shard) liveEntries(rows []store.Run, live [][]entry) {
	for n, row := range rows {
		live[n], _ = decodeEntries(row.Entries)
		r := sh.lanes[row.Tenant].stored(row)
		for i := range live[n] {
			if r == nil || r.done.has(i) {
				live[n][i].offset = goneOffset
			}
		}
	}
}

func (sh *shard) repoint(m movedRun) {
	l := sh.lanes[m.row.Tenant]
	r := l.stored(m.row)
	if r == nil {
		sh.changes.DeleteRuns = append(sh.changes.DeleteRuns, m.row.RunKey)
		return
	}
	r.data = newRun(m.entries).data
	l.movedIn = sh.taken + 1
	l.eachItem(func(it *item) {
		if it.run == r {
			it.offset = m.entries[it.index].offset
		}
	})
	sh.changes.PutRuns = append(sh.changes.PutRuns, r.row(l.tenant))
}

// stored returns the lane's run for a row of the index, or nil if the run has finished. l may be nil.
func (l *lane) stored(row store.Run) *run {
	if l == nil {
		return nil
	}
	if i, found := l.findRun(row.First); found {
		return l.runs[i]
	}
	if row.First > l.paged && l.unpaged.count > 0 {
		return l.runOf(row)
	}
	return nil
}

// eachItem visits the items that are being sent, aside or queued, in that order.
func (l *lane) eachItem(visit func(*item)) {
	for _, items := range [][]*item{l.sending, l.aside} {
		for _, it := range items {
			visit(it)
		}
	}
	for i := range l.queue.Len() {
		if it := l.queue.At(i); !it.done {
			visit(it)
		}
	}
}
