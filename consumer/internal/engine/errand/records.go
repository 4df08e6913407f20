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
)

// packBytes bounds a packed record. At this size the cost of a record no longer counts beside that of
// its messages, and a slow lane, which fetches a whole record for a message or two, wastes little.
const packBytes = 16 << 10

// Run is consecutive messages of the lane of that name.
type Run struct {
	Lane     string
	Messages []message.Numbered
}

// Appended says where the delay log has put some messages.
type Appended struct {
	// Offsets has that of each message's record.
	Offsets []int64
	// End is the position after the records, and Bytes the sum of the messages' sizes in the index.
	End   broker.Position
	Bytes int64
}

// write gives each message a record of its own, unless pack is set.
func (sh *Shard) write(ctx context.Context, runs []Run, pack bool) (at Appended, err error) {
	var records []broker.Record
	var counts []int
	var room int64
	if pack {
		room = int64(min(packBytes, sh.r.cfg.Broker.MaxRecord()))
	}
	for _, run := range runs {
		for rest := run.Messages; len(rest) > 0; {
			n, bytes := fitting(rest, room)
			record := broker.Record{Tenant: run.Lane}
			record.Envelope, record.Body = message.WrapAll(rest[:n])
			records, counts, rest, at.Bytes = append(records, record), append(counts, n), rest[n:], at.Bytes+bytes
		}
	}
	log, offsets, err := sh.r.cfg.Broker.Delay().Append(ctx, sh.number, records)
	if err != nil {
		return Appended{}, fmt.Errorf("append to the delay log: %w", err)
	}
	for i, offset := range offsets {
		for range counts[i] {
			at.Offsets = append(at.Offsets, offset)
		}
	}
	at.End = broker.Position{Log: log, Offset: offsets[len(offsets)-1] + 1}
	return at, nil
}

// fitting counts the leading messages that fit the room, and at least one.
func fitting(messages []message.Numbered, room int64) (n int, bytes int64) {
	for _, m := range messages {
		size := index.SizeOf(m.Message)
		if n > 0 && bytes+size > room {
			break
		}
		n, bytes = n+1, bytes+size
	}
	return n, bytes
}

// find returns a lane's messages as the delay log has them. One is nil if its record is gone, or is another's.
func (sh *Shard) find(ctx context.Context, lane string, entries []index.Entry) ([]*message.Message, error) {
	messages := make([]*message.Message, len(entries))
	var offsets []int64
	for _, e := range entries {
		if e.Offset != index.Gone {
			offsets = append(offsets, e.Offset)
		}
	}
	if offsets = slices.Compact(offsets); len(offsets) == 0 {
		return messages, nil
	}
	stored, err := sh.r.cfg.Broker.Delay().Read(ctx, sh.number, lane, offsets)
	if err != nil {
		return nil, fmt.Errorf("read the delay log: %w", err)
	}
	tenant, _ := message.SplitLane(lane)
	var record *message.Record
	var unreadable error
	at := -1
	for i, e := range entries {
		if e.Offset == index.Gone {
			continue
		}
		if at < 0 || offsets[at] != e.Offset {
			at++
			record, unreadable = message.OpenRecord(stored[at].Envelope, stored[at].Body)
		}
		m, err := (*message.Message)(nil), unreadable
		if err == nil {
			m, err = record.Find(e.Seq)
		}
		if errors.Is(err, codec.ErrNewer) {
			return nil, fmt.Errorf("tenant %q is held at delay record %d; upgrade this worker: %w", tenant, e.Offset, err)
		}
		if err == nil && m != nil && m.Tenant == tenant && m.Received/1e6 == e.ReceivedMilli {
			messages[i] = m
		}
	}
	return messages, nil
}
