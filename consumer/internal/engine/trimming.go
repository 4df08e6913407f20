package engine

import (
	"math"

	"github.com/weir/weir/consumer/internal/engine/trim"
	"github.com/weir/weir/internal/store"
)

// wantTrim has the lane's delivered records removed from the delay log: at once if it has no others.
func (l *lane) wantTrim() {
	s, trims := l.s, &l.shard.trims
	if l.queue.Count().Indexed().Count == 0 {
		trims.Want(l.name(), s.now)
	} else if !trims.Wanted(l.name()) {
		var backlog int64
		for _, sh := range s.shards {
			backlog += sh.books.Indexed().Count
		}
		trims.Want(l.name(), s.now.Add(trims.Pause(backlog, s.sink.rate.PerSecond(s.now))))
	}
}

// planTrim must be called as the shard's changes are taken for a commit. It is nil if no trim is due.
func (sh *shard) planTrim() *trim.Round {
	if sh.phase != running {
		return nil
	}
	needed := sh.admission.cursor
	for _, record := range sh.inbox.Records() {
		needed.Offset = min(needed.Offset, record.Ref().Offset)
	}
	sh.trims.Hurry(sh.s.room.littered)
	return sh.trims.Plan(sh.s.now, needed, backlogs(sh.lanes))
}

func (sh *shard) startTrim(round *trim.Round) {
	s, started := sh.s, sh.s.now
	sh.io.Trim(round, func(found trim.Result, err error) {
		if err != nil {
			sh.trims.Failed(s.now, round)
			return
		}
		if sh.trims.Done(s.now, round, s.now.Sub(started)); round.Prefix {
			sh.considerMove(found.Cut, round.End.Offset)
		}
		if round.Survey && !sh.deferring.busy {
			sh.trims.Surveyed(s.now, round, found, backlogs(sh.lanes))
		}
	})
}

// backlogs is a shard's lanes as trim.Backlogs.
type backlogs map[string]*lane

func (b backlogs) HasBacklog(name string) bool {
	return b[name] != nil && b[name].queue.Count().Indexed().Count > 0
}

func (b backlogs) Floor(name string) (floor int64, unpaged *store.RunKey) {
	l := b[name]
	if l == nil {
		return math.MaxInt64, nil
	}
	if count, after := l.queue.Unpaged(); count > 0 {
		unpaged = new(l.runKey(after))
	}
	return l.queue.Floor(), unpaged
}
