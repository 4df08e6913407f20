package errand

import (
	"context"
	"errors"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

// One move takes up to this much.
const moveRuns, moveBytes = 256, 4 << 20

// Append copies messages to the delay log. If pack is set, a run's messages share records.
func (sh *Shard) Append(runs []Run, pack bool, then func(Appended, error)) {
	spawn(sh.sendCtx, sh.r, sh.Part("deferring"), func(ctx context.Context) (Appended, error) { return sh.write(ctx, runs, pack) }, then)
}

// Read brings a lane's messages back from the delay log. A message is nil if its record is gone,
// or is another's. If the read fails, then is called with no messages, after a pause.
func (sh *Shard) Read(lane string, entries []index.Entry, then func([]*message.Message)) {
	sh.r.running.Go(func() {
		ctx, cancel := context.WithTimeout(sh.ctx, Timeout)
		defer cancel()
		messages, err := sh.readMessages(ctx, lane, entries)
		job := "backlog"
		if errors.Is(err, codec.ErrNewer) {
			job = "backlog format" // the reads of other tenants must not clear it
		}
		if sh.r.report(ctx, sh.Part(job), err); err != nil {
			wait.For(sh.ctx, RetryAfter)
		}
		sh.r.post(func() { then(messages) })
	})
}

func (sh *Shard) readMessages(ctx context.Context, lane string, entries []index.Entry) ([]*message.Message, error) {
	messages, err := sh.find(ctx, lane, entries)
	for i, m := range messages {
		if m == nil {
			continue
		}
		found, err := sh.r.dereference(ctx, m)
		if err != nil {
			return nil, err
		}
		if !found {
			messages[i] = nil
		}
	}
	return messages, err
}

// RunsBelow reads the first of the shard's runs that need a record before that offset.
func (sh *Shard) RunsBelow(offset int64, then func([]store.Run, error)) {
	spawn(sh.sendCtx, sh.r, sh.Part("moving"), func(ctx context.Context) ([]store.Run, error) {
		rows, err := sh.r.cfg.Store.LowestRuns(ctx, sh.number, moveRuns)
		if err == nil {
			err = index.Verify(rows)
		}
		return slices.DeleteFunc(rows, func(row store.Run) bool { return row.Low >= offset }), wrap("read the backlog index", err)
	}, then)
}

// Move is a run's row, and its entries with index.Gone for those that need no copy.
type Move struct {
	Row     store.Run
	Entries []index.Entry
}

// Moved are the first of the moves that were asked for, with the offsets of the copies.
type Moved struct {
	Moves []Move
	// Copies has no offsets if there are none.
	Copies Appended
}

// Copy appends the messages of runs to the delay log again. It takes over the moves.
func (sh *Shard) Copy(moves []Move, pack bool, then func(Moved, error)) {
	spawn(sh.sendCtx, sh.r, sh.Part("copying"), func(ctx context.Context) (Moved, error) {
		var copies []Run
		var copied []*index.Entry
		n := 0
		for bytes := int64(0); n < len(moves) && bytes < moveBytes; n++ {
			run, entries := Run{Lane: moves[n].Row.Lane()}, moves[n].Entries
			messages, err := sh.find(ctx, run.Lane, entries)
			if err != nil {
				return Moved{}, err
			}
			for i, m := range messages {
				if entries[i].Offset = index.Gone; m != nil {
					run.Messages = append(run.Messages, message.Numbered{Seq: entries[i].Seq, Message: m})
					copied, bytes = append(copied, &entries[i]), bytes+entries[i].Size
				}
			}
			copies = append(copies, run)
		}
		if len(copied) == 0 {
			return Moved{Moves: moves[:n]}, nil
		}
		at, err := sh.write(ctx, copies, pack)
		if err != nil {
			return Moved{}, err
		}
		at.Bytes = 0 // the entries know the size of a message that is passed by reference
		for i, e := range copied {
			e.Offset, at.Bytes = at.Offsets[i], at.Bytes+e.Size
		}
		return Moved{moves[:n], at}, nil
	}, then)
}
