// Package index is the stored form of the backlog index, which says which records of the delay log
// are waiting. Each row is a run: consecutive messages of one lane, so that no other waiting message
// of that lane has a seq between its first and its last.
package index

import (
	"fmt"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
)

const format = 1

// Gone is the offset of an entry that was done, or whose record was missing, when its run was moved.
const Gone = -1

// Entry is what the index knows of a message.
type Entry struct {
	// Seq numbers a shard's messages in inbox order, from 1.
	Seq int64
	// Offset is the message's place in the delay log, once it has one.
	Offset int64
	Cost   int64
	// Size is the message's, wrapped.
	Size int64
	// ReceivedMilli is when intake read it, in Unix milliseconds.
	ReceivedMilli int64
	// Key orders messages within a lane; 0 is none.
	Key         uint32
	ByReference bool
}

// EntryOf describes a message that is not yet in the delay log.
func EntryOf(m *message.Message, seq int64) Entry {
	e := Entry{Seq: seq, Cost: m.Cost, Size: SizeOf(m), ReceivedMilli: m.Received / 1e6, ByReference: m.ByReference}
	if m.OrderKey != 0 {
		e.Key = max(uint32(m.OrderKey), 1)
	}
	return e
}

// SizeOf is the Size of the message's entry.
func SizeOf(m *message.Message) int64 { return int64(m.Size() + message.WrapBound(m)) }

func (e *Entry) Received() when.Instant { return when.Instant(e.ReceivedMilli * 1e6) }

// Encode returns the Entries of a run's row.
func Encode(entries []Entry) []byte {
	w := append(make(codec.Writer, 0, 24+8*len(entries)), format)
	w.Count(len(entries))
	var last Entry
	for _, e := range entries {
		w.Int(e.Seq - last.Seq)
		w.Int(e.Offset - last.Offset)
		w.Int(e.ReceivedMilli - last.ReceivedMilli)
		w.Int(e.Cost)
		w.Int(e.Size)
		w.Uint(uint64(e.Key))
		w.Bool(e.ByReference)
		last = e
	}
	return w
}

func decode(data []byte) ([]Entry, error) {
	r := codec.Open(data, format)
	entries := make([]Entry, r.Count())
	var last Entry
	for i := range entries {
		last = Entry{
			Seq: last.Seq + r.Int(), Offset: last.Offset + r.Int(), ReceivedMilli: last.ReceivedMilli + r.Int(),
			Cost: r.Int(), Size: r.Int(), Key: uint32(r.Uint()), ByReference: r.Bool(),
		}
		entries[i] = last
	}
	if len(entries) == 0 {
		r.Fail()
	}
	return entries, r.Close()
}

// Entries decodes what Encode wrote, or Verify has passed.
func Entries(data []byte) []Entry {
	entries, _ := decode(data)
	return entries
}

// Verify checks rows that were read from the store.
func Verify(rows []store.Run) error {
	for _, row := range rows {
		entries, err := decode(row.Entries)
		if err != nil {
			return fmt.Errorf("a run of tenant %q: %w", row.Tenant, err)
		}
		if len(entries) != row.Count {
			return fmt.Errorf("a run of tenant %q has %d entries and a count of %d", row.Tenant, len(entries), row.Count)
		}
	}
	return nil
}
