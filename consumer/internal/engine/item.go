package engine

import (
	"math"

	"github.com/weir/weir/internal/message"
)

// entry is what the backlog index knows of a message.
type entry struct {
	// seq numbers a shard's messages in inbox order, from 1.
	seq int64
	// offset is the message's place in the delay log, once it has one.
	offset int64
	cost   int64
	// size is the message's, wrapped.
	size int64
	// receivedMilli is when intake read it, in Unix milliseconds.
	receivedMilli int64
	// key orders messages within a tenant; 0 is none.
	key         uint32
	byReference bool
}

// goneOffset marks an entry that was done, or whose record was missing, when its run was moved.
const goneOffset = -1

func entryOf(m *message.Message, seq int64) entry {
	e := entry{
		seq: seq, cost: m.Cost, size: int64(m.Size() + message.WrapBound(m)),
		receivedMilli: m.Received / 1e6, byReference: m.ByReference,
	}
	if m.OrderKey != 0 {
		e.key = max(uint32(m.OrderKey), 1)
	}
	return e
}

func (e *entry) received() instant { return instant(e.receivedMilli * 1e6) }

// place says where a message that is not yet done is kept.
type place uint8

const (
	held     place = iota // open, in memory, waiting for its turn or being sent
	outbound              // open, in memory, waiting to be deferred
	parked                // open, but left in the inbox for want of memory
	indexed               // in the delay log and the backlog index
	places
)

// item is a message that a lane is working on. Parked messages, and most indexed ones, have none.
type item struct {
	entry
	// msg is nil while an indexed message is not in memory.
	msg *message.Message
	// An open item is message number index of record, an indexed one that of run.
	record *openRecord
	run    *run
	index  int
	place  place
	// part is the part of the buffer that msg is charged to, or reserved in.
	part bufferPart

	// since is when the shard first saw the message.
	since     instant
	attempts  int
	notBefore instant

	// follower is the next message with the same key. It is blocked until this one is done.
	follower         *item
	claimed, blocked bool

	// A done item stays in its queue until it reaches the front.
	sending, appending, done bool
}

// tally adds up messages.
type tally struct{ count, cost, bytes int64 }

func (t *tally) add(e *entry, sign int64) {
	t.count += sign
	t.cost += sign * e.cost
	t.bytes += sign * e.size
}

func (t tally) plus(u tally) tally {
	return tally{t.count + u.count, t.cost + u.cost, t.bytes + u.bytes}
}

func (t tally) minus(u tally) tally {
	return tally{t.count - u.count, t.cost - u.cost, t.bytes - u.bytes}
}

// totalCost saturates, where millions of absurd costs have wrapped the sum around.
func (t tally) totalCost() int64 {
	if t.cost < t.count {
		return math.MaxInt64
	}
	return t.cost
}

// tallies count a lane's or shard's messages by place.
type tallies [places]tally

func (t *tallies) open() tally    { return t[held].plus(t[outbound]).plus(t[parked]) }
func (t *tallies) backlog() tally { return t[indexed].plus(t[outbound]).plus(t[parked]) }
func (t *tallies) total() tally   { return t.backlog().plus(t[held]) }
