package fifo

import (
	"github.com/weir/weir/consumer/internal/engine/inbox"
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
)

// Arrival is an open message: number Index of an inbox record.
type Arrival struct {
	Record  *inbox.Record
	Index   int
	Message *message.Message
}

func (a Arrival) entry() index.Entry { return index.EntryOf(a.Message, a.Record.Seq(a.Index)) }

// Item is a message that a lane is working on. Parked messages, and most indexed ones, have none.
type Item struct {
	entry index.Entry
	msg   *message.Message
	// An open item is message number position of record, an indexed one that of run.
	record   *inbox.Record
	run      *run
	position int

	// since is when the item came to be held, or was first seen.
	since when.Instant
	retry Retry
	// follower is the next message with the same key. It is blocked until this one is done.
	follower         *Item
	claimed, blocked bool

	place place
	// part is the part of the buffer that msg is charged to, or reserved in.
	part Part
	// A done item stays in its queue until it reaches the front.
	sending, appending, done bool
}

// Retry is how many attempts a message has used, and when it may have the next.
type Retry struct {
	Attempts  int
	NotBefore when.Instant
}

func (it *Item) Entry() index.Entry     { return it.entry }
func (it *Item) Seq() int64             { return it.entry.Seq }
func (it *Item) Cost() int64            { return it.entry.Cost }
func (it *Item) Size() int64            { return it.entry.Size }
func (it *Item) Received() when.Instant { return it.entry.Received() }
func (it *Item) Attempts() int          { return it.retry.Attempts }
func (it *Item) Done() bool             { return it.done }

// Message is nil while an indexed message is not in memory.
func (it *Item) Message() *message.Message { return it.msg }

// Indexed reports whether the message is in the delay log and the backlog index.
func (it *Item) Indexed() bool { return it.run != nil }
