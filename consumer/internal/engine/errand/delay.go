package errand

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

// One move takes up to this much.
const moveRuns, moveBytes = 256, 4 << 20

// Appended says where the delay log has put some records.
type Appended struct {
	Offsets []int64
	// End is the position after them.
	End broker.Position
}

// Deferred is a message, and the name of the lane that it waits in.
type Deferred struct {
	Lane    string
	Message *message.Message
}

// Append copies messages to the delay log.
func (sh *Shard) Append(messages []Deferred, then func(Appended, error)) {
	spawn(sh.sendCtx, sh.r, sh.Part("deferring"), func(ctx context.Context) (Appended, error) {
		records := make([]broker.Record, len(messages))
		for i, d := range messages {
			records[i].Tenant = d.Lane
			records[i].Envelope, records[i].Body = message.Wrap(d.Message)
		}
		return sh.append(ctx, records)
	}, then)
}

func (sh *Shard) append(ctx context.Context, records []broker.Record) (Appended, error) {
	log, offsets, err := sh.r.cfg.Broker.Delay().Append(ctx, sh.number, records)
	if err != nil {
		return Appended{}, fmt.Errorf("append to the delay log: %w", err)
	}
	return Appended{offsets, broker.Position{Log: log, Offset: offsets[len(offsets)-1] + 1}}, nil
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
	records, err := sh.readRecords(ctx, lane, entries)
	if err != nil {
		return nil, err
	}
	tenant, _ := message.SplitLane(lane)
	messages := make([]*message.Message, len(entries))
	for i, record := range records {
		m, err := message.Unwrap(record.Envelope, record.Body)
		if errors.Is(err, codec.ErrNewer) {
			return nil, fmt.Errorf("tenant %q is held at delay record %d; upgrade this worker: %w", tenant, entries[i].Offset, err)
		}
		if err != nil || m.Tenant != tenant || m.Received/1e6 != entries[i].ReceivedMilli {
			continue
		}
		found, err := sh.r.dereference(ctx, m)
		if err != nil {
			return nil, err
		}
		if found {
			messages[i] = m
		}
	}
	return messages, nil
}

func (sh *Shard) readRecords(ctx context.Context, lane string, entries []index.Entry) ([]broker.Record, error) {
	records := make([]broker.Record, len(entries))
	offsets := make([]int64, 0, len(entries))
	for _, e := range entries {
		if e.Offset != index.Gone {
			offsets = append(offsets, e.Offset)
		}
	}
	if len(offsets) == 0 {
		return records, nil
	}
	found, err := sh.r.cfg.Broker.Delay().Read(ctx, sh.number, lane, offsets)
	if err != nil {
		return nil, fmt.Errorf("read the delay log: %w", err)
	}
	for i, e := range entries {
		if e.Offset != index.Gone {
			records[i], found = found[0], found[1:]
		}
	}
	return records, nil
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
	// End is the position after the copies, if there are any.
	End broker.Position
}

// Copy appends the records of runs to the delay log again. It takes over the moves.
func (sh *Shard) Copy(moves []Move, then func(Moved, error)) {
	spawn(sh.sendCtx, sh.r, sh.Part("copying"), func(ctx context.Context) (Moved, error) {
		var copies []broker.Record
		var copied []*index.Entry
		n := 0
		for bytes := int64(0); n < len(moves) && bytes < moveBytes; n++ {
			lane, entries := moves[n].Row.Lane(), moves[n].Entries
			records, err := sh.readRecords(ctx, lane, entries)
			if err != nil {
				return Moved{}, err
			}
			for i, record := range records {
				entries[i].Offset = index.Gone
				if record.Tenant = lane; len(record.Envelope) > 0 {
					copies, copied, bytes = append(copies, record), append(copied, &entries[i]), bytes+entries[i].Size
				}
			}
		}
		if len(copies) == 0 {
			return Moved{Moves: moves[:n]}, nil
		}
		at, err := sh.append(ctx, copies)
		if err != nil {
			return Moved{}, err
		}
		for i, e := range copied {
			e.Offset = at.Offsets[i]
		}
		return Moved{moves[:n], at.End}, nil
	}, then)
}
