package engine

import (
	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/trim"
	"github.com/weir/weir/internal/store"
)

// moveSlack is how much garbage a slow tenant may pin before its records are moved.
const moveSlack = 4 << 20

// moving serves delay logs of which only a prefix can be cut. When a slow tenant pins a mostly
// dead log, its oldest runs are copied to the tail and the index is pointed at the copies.
type moving struct {
	span trim.Span
	// Runs that start before below are to be moved; 0 if none.
	below int64
	// after numbers the set of changes that has to be stored before the next move.
	after int64
}

// grew notes what an append or a move has added to the delay log.
func (sh *shard) grew(at errand.Appended) {
	if sh.trims.Appended(at.End); !sh.s.io.PerTenant() {
		sh.moving.span.Add(at.Offsets[0], at.End.Offset, at.Bytes)
	}
}

// considerMove looks at the span of the log that a trim has just had to keep.
func (sh *shard) considerMove(floor, end int64) {
	m, live := &sh.moving, sh.books.Indexed()
	kept := m.span.Keep(floor, end, live.Bytes/max(live.Count, 1), live.Bytes)
	slack := min(moveSlack, sh.s.cfg.DelayMaxBytes/int64(4*sh.s.cfg.Pool.Shards))
	if dead := kept - live.Bytes; live.Count > 0 && dead > max(slack, live.Bytes) {
		// Halving the garbage each time bounds how often a record is copied.
		m.below = m.span.After(dead / 2)
	}
}

// startMove takes the place of an append, and reports whether it did.
func (sh *shard) startMove() bool {
	if sh.moving.below == 0 || sh.saving.stored < sh.moving.after {
		return false
	}
	sh.deferring.busy = true
	sh.io.RunsBelow(sh.moving.below, func(rows []store.Run, err error) {
		if err != nil || sh.phase != running || !sh.s.leased {
			sh.moved(errand.Moved{}, err)
			return
		}
		moves := make([]errand.Move, len(rows))
		for i, row := range rows {
			moves[i].Row = row
			if l := sh.lanes[row.Lane()]; l != nil {
				moves[i].Entries = l.queue.Live(row)
			}
		}
		sh.io.Copy(moves, sh.s.packs(), sh.moved)
	})
	return true
}

func (sh *shard) moved(moved errand.Moved, err error) {
	if sh.deferring.busy = false; sh.phase == closed {
		return
	}
	if err != nil || len(moved.Moves) == 0 {
		sh.moving.below = 0 // the next trim decides again
	}
	if len(moved.Copies.Offsets) > 0 {
		sh.grew(moved.Copies)
	}
	for _, m := range moved.Moves {
		if l := sh.lanes[m.Row.Lane()]; l == nil || !l.repoint(m) {
			sh.saving.changes.DeleteRuns = append(sh.saving.changes.DeleteRuns, m.Row.RunKey)
		}
	}
	sh.trims.Want("", sh.s.now)
	sh.moving.after, sh.saving.changed = sh.saving.taken+1, true
}

// repoint reports whether the run still has a message that waits.
func (l *lane) repoint(m errand.Move) bool {
	row, waiting := l.queue.Repoint(m.Row, m.Entries)
	if waiting {
		l.putRun(row)
		l.reads.movedIn = l.shard.saving.taken + 1
	}
	return waiting
}
