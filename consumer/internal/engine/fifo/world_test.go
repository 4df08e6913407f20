package fifo_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/inbox"
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/saved"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// waiting is the model of a message that is not done.
type waiting struct {
	seq, cost int64
	key       uint64
	retry     fifo.Retry
	inFlight  bool
}

// stores are the inbox, the delay log and the backlog index. The logs only grow.
type stores struct {
	records []*inbox.Contents
	delay   []*message.Message
	runs    map[int64]store.Run
}

// owner is a queue, and what a shard and a worker keep around it.
type owner struct {
	*stores
	t        *testing.T
	buffer   *fifo.Buffer
	books    *fifo.Books
	queue    fifo.Queue
	progress inbox.Progress
}

func newOwner(t *testing.T, s *stores) *owner {
	o := &owner{stores: s, t: t, buffer: fifo.NewBuffer(1 << 20)}
	o.books = fifo.NewBooks(o.buffer)
	o.queue = fifo.New(o.books)
	return o
}

func (o *owner) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

func (o *owner) audit() {
	o.t.Helper()
	var audit fifo.Audit
	audit.Queue(&o.queue)
	audit.Books(o.books)
	audit.Buffer(o.buffer)
	o.must(audit.Err)
}

// arrive adds an inbox record. Each message's offset in its source is its seq.
func (o *owner) arrive(messages ...*message.Message) (arrivals []fifo.Arrival) {
	contents := &inbox.Contents{Messages: messages}
	record := o.progress.Add(int64(len(o.records)), contents, 1)
	o.records = append(o.records, contents)
	for i, m := range messages {
		m.Origin.Offset = record.Seq(i)
		arrivals = append(arrivals, o.arrival(record, i))
	}
	return arrivals
}

func (o *owner) arrival(record *inbox.Record, i int) fifo.Arrival {
	return fifo.Arrival{Record: record, Index: i, Message: o.records[record.Ref().Offset].Message(i)}
}

// enter puts a message where choice says, from 0 to 9, as far as the queue allows.
func (o *owner) enter(a fifo.Arrival, choice int) {
	if choice == 9 || o.queue.Count().Parked().Count > 0 {
		o.queue.Park(a)
	} else {
		o.queue.Add(a, choice < 8 && o.queue.MayHold())
	}
}

func (o *owner) unpark(hold bool) bool {
	record, i := o.queue.FirstParked()
	if record != nil {
		o.queue.Unpark(o.arrival(record, i), hold && o.queue.MayHold())
	}
	return record != nil
}

func (o *owner) runsAfter(first int64) (rows []store.Run) {
	for _, key := range slices.Sorted(maps.Keys(o.runs)) {
		if key > first {
			rows = append(rows, o.runs[key])
		}
	}
	return rows
}

// advance does one thing that brings messages nearer to the front, and is false if there is none.
func (o *owner) advance(now when.Instant) bool {
	q := &o.queue
	switch q.Refill(); {
	case q.HasNear():
		return false
	case q.WantsPage():
		_, after := q.Unpaged()
		q.PageIn(o.runsAfter(after))
	case q.CanExpand():
	case q.Promotable() != nil:
		q.Promote(now)
	default:
		return o.unpark(true)
	}
	return true
}

// messageOf finds the item's message where the item says that it is.
func (o *owner) messageOf(e index.Entry, m *message.Message) *message.Message {
	o.t.Helper()
	if m == nil {
		m = o.delay[e.Offset]
	}
	if m == nil || m.Origin.Offset != e.Seq {
		o.t.Fatalf("the entry %+v leads to %+v", e, m)
	}
	return m
}

// successor is who would take over if the owner crashed after a commit now.
func (o *owner) successor(choose func() int) *owner {
	o.t.Helper()
	next := newOwner(o.t, o.stores)
	state, err := saved.DecodeLane((&saved.Lane{Queue: o.queue.Save()}).Encode(store.Known().Newest()))
	o.must(err)
	o.progress.Prune()
	next.progress, err = inbox.Decode(o.progress.Encode(""), "")
	o.must(err)
	next.queue.Restore(state.Queue, o.queue.Oldest())
	for _, record := range next.progress.Records() {
		record.Resume(1)
		for i := range record.Opened() {
			if a := next.arrival(record, i); !next.queue.Reopen(a) {
				next.enter(a, choose())
			}
		}
	}
	if open := next.queue.Count().Open(); open != state.Queue.Open {
		o.t.Fatalf("%d messages were saved as open, and the inbox has %d", state.Queue.Open, open)
	}
	next.audit()
	return next
}

// drain finishes every message, from the front, and stores nothing.
func (o *owner) drain() (all []waiting) {
	for {
		for o.advance(1) {
		}
		it := o.queue.First()
		if it == nil {
			return all
		}
		m := o.messageOf(it.Entry(), it.Message())
		all = append(all, waiting{seq: it.Seq(), cost: it.Cost(), key: m.OrderKey, retry: fifo.Retry{Attempts: it.Attempts()}})
		o.queue.Finish(it)
	}
}
