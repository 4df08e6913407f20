package engine

import (
	"context"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/wait"
	"github.com/weir/weir/throttle"
)

const (
	// maxOpenRecords bounds a shard's state, and so the size of its commits.
	maxOpenRecords = 32768
	// stallAfter is how far a shard may fall behind its inbox before it asks intake to stop.
	stallAfter = 30 * time.Second
	// alwaysHeld is how many messages a lane may hold, whatever pace its requests have shown.
	alwaysHeld = 256
)

// inbox is a shard's progress through its inbox.
type inbox struct {
	// cursor is the next record to read, and lastSeq numbers the last message before it.
	cursor  broker.Position
	lastSeq int64
	marks   map[string]*mark
	// records are those with open messages, in order. Some may have none left.
	records []*openRecord
	// incoming is the record that the reader is offering.
	incoming *offer
	// behindAt is when a record was last found older than stallAfter.
	behindAt instant
}

// mark holds the highest offset and time admitted from one source partition.
type mark struct{ offset, time int64 }

// openRecord is an inbox record with open messages.
type openRecord struct {
	offset int64
	// sum and size tell the record from another at a reused offset.
	sum  uint32
	size int
	// weight adds up its messages' sizes, those passed by reference included.
	weight int64
	// firstSeq is the seq of message 0, and the others follow by index.
	firstSeq     int64
	seenAt       instant
	open, parked bitset
}

// contents is an inbox record, decoded.
type contents struct {
	sum      uint32
	size     int
	messages []*message.Message
	// missing are the messages passed by reference that the store no longer has.
	missing    bitset
	references int
}

type offer struct {
	at broker.Position
	contents
	taken chan struct{}
}

// follow offers the loop each new inbox record, until the shard drains.
func (sh *shard) follow() {
	var from broker.Position
	if !sh.ask(func() bool { from = sh.cursor; return true }) {
		return
	}
	handle := func(at broker.Position, record []byte) error {
		err := sh.offer(at, record)
		if err == nil {
			from = broker.Position{Log: at.Log, Offset: at.Offset + 1}
		}
		return err
	}
	for {
		sh.s.stream(sh.ctx, sh.part("inbox"), func() error { return sh.s.Broker.Inbox().Follow(sh.ctx, sh.number, from, handle) })
		if !wait.For(sh.ctx, retryAfter) {
			return
		}
	}
}

func (sh *shard) offer(at broker.Position, record []byte) error {
	c, err := sh.decode(sh.ctx, record)
	if c.references > 0 {
		sh.s.report(sh.ctx, sh.part("large messages"), err)
	}
	if err != nil {
		return err
	}
	o := &offer{at: at, contents: c, taken: make(chan struct{})}
	sh.s.post(func() { sh.incoming = o })
	select {
	case <-o.taken:
		return nil
	case <-sh.ctx.Done():
		return sh.ctx.Err()
	}
}

// decode runs beside the loop. A record that Weir did not write has no messages.
func (sh *shard) decode(ctx context.Context, record []byte) (contents, error) {
	c := contents{sum: crc32.ChecksumIEEE(record), size: len(record)}
	messages, err := message.Unpack(record)
	if err != nil {
		sh.s.Log.Error("skipped an inbox record that Weir did not write", "shard", sh.number, "error", err)
		return c, nil
	}
	c.messages = messages
	for i, m := range messages {
		if m.ByReference {
			c.references++
		}
		found, err := sh.s.dereference(ctx, m)
		if err != nil {
			return c, err
		}
		if !found {
			c.missing.add(i)
		}
	}
	return c, nil
}

// dereference fills in a message that was passed by reference, and leaves others as they are.
func (s *session) dereference(ctx context.Context, m *message.Message) (found bool, err error) {
	if !m.ByReference {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	data, err := s.Store.Blob(ctx, m.Origin.ID())
	if err != nil || data == nil {
		return false, err
	}
	whole, err := message.Unmarshal(data)
	if err != nil {
		return false, fmt.Errorf("read a large message: %w", err)
	}
	m.Subject, m.Topic, m.Key, m.Headers, m.Body = whole.Subject, whole.Topic, whole.Key, whole.Headers, whole.Body
	return true, nil
}

// admit takes in what the inbox readers have ready, as far as memory allows.
func (sh *shard) admit() {
	if sh.phase != running || !sh.s.gate.leased(sh.s.now) {
		return
	}
	sh.unpark()
	o := sh.incoming
	if o == nil {
		return
	}
	if len(o.messages) > 0 && sh.s.now.sub(instant(o.messages[0].Received)) > stallAfter {
		sh.behindAt = sh.s.now
	}
	if sh.s.crowded() || len(sh.records) >= maxOpenRecords || sh.s.commitIsFull() {
		sh.wantsRoom()
		return
	}
	if sh.cursor != (broker.Position{}) && (o.at.Log != sh.cursor.Log || o.at.Offset < sh.cursor.Offset) {
		sh.s.Log.Error("the inbox was recreated or cut short: whatever it held unread is lost", "shard", sh.number)
	}
	sh.incoming, sh.changed = nil, true
	sh.cursor = broker.Position{Log: o.at.Log, Offset: o.at.Offset + 1}
	sh.admitRecord(o)
	close(o.taken)
}

// crowded reports whether the worker has enough in memory to be going on with.
func (s *session) crowded() bool {
	return s.buffer.above(openPart, 3) || s.buffer.above(openPart, 1) && s.brisk()
}

// wantsRoom has admit tried again, in case the rest of this step frees memory.
func (sh *shard) wantsRoom() { sh.s.due(sh.s.now.add(10 * time.Millisecond)) }

func (sh *shard) stalled() bool { return sh.s.now.sub(sh.behindAt) < time.Second }

func (sh *shard) admitRecord(o *offer) {
	rec := &openRecord{offset: o.at.Offset, sum: o.sum, size: o.size, firstSeq: sh.lastSeq + 1, seenAt: sh.s.now}
	sh.lastSeq += int64(len(o.messages))
	for i, m := range o.messages {
		rec.weight += int64(m.Size() + message.WrapBound(m))
		l := sh.lane(m.Tenant)
		l.markDirty()
		sh.s.touch(l)
		if sh.repeats(m.Origin) {
			l.uncommitted.Repeats++
			continue
		}
		l.uncommitted.Received++
		if o.missing.has(i) {
			l.lose(1, "store")
			continue
		}
		rec.open.add(i)
		l.receive(rec, i, m)
	}
	sh.keep(rec)
}

func (sh *shard) keep(rec *openRecord) {
	if rec.open.len > 0 {
		sh.records = append(sh.records, rec)
	}
	if rec.parked.len > 0 {
		sh.parkedMore(rec.parked.len)
		sh.toReread.Push(rec)
	}
}

// repeats reports whether the message was provably admitted before. An old offset with a newer
// time is not: its source was recreated, or lost its tail.
func (sh *shard) repeats(o message.Origin) bool {
	m := sh.marks[o.Partition]
	if m == nil {
		sh.marks[o.Partition] = &mark{o.Offset, o.Time}
		return false
	}
	if o.Offset <= m.offset && o.Time <= m.time {
		return true
	}
	*m = mark{o.Offset, max(m.time, o.Time)}
	return false
}

func newItem(rec *openRecord, index int, m *message.Message) *item {
	return &item{entry: entryOf(m, rec.firstSeq+int64(index)), msg: m, record: rec, index: index, since: rec.seenAt}
}

// receive takes a message that the shard sees for the first time.
func (l *lane) receive(rec *openRecord, index int, m *message.Message) {
	most := l.policy.MaxBacklog
	full := most > 0 && l.shadow == nil && l.count.backlog().count >= most
	if m.Problem == "" && (!full || l.count[parked].count == 0 && l.mayHold(m.Cost, rec.seenAt)) {
		l.enter(rec, index, m)
		return
	}
	it := newItem(rec, index, m)
	l.move(&it.entry, held, 1)
	if m.Problem != "" {
		l.bury(it, m.Problem)
	} else {
		l.discard(it, l.overBacklog(), l.policy.Overflow == policy.OverflowDrop)
	}
}

// enter adds an open message to the back of the lane: in memory if it has room, else parked.
func (l *lane) enter(rec *openRecord, index int, m *message.Message) {
	if l.count[parked].count == 0 && (l.buffered[openPart] == 0 || l.s.buffer.fits(l, openPart)) {
		l.load(newItem(rec, index, m))
		return
	}
	e := entryOf(m, 0)
	l.move(&e, parked, 1)
	rec.parked.add(index)
}

// load holds an open message if its turn is near, and else has it deferred.
func (l *lane) load(it *item) {
	if it.place = outbound; l.mayHold(it.cost, it.since) {
		it.place = held
	}
	l.adopt(it)
	if it.place == held {
		l.queue.Push(it)
	} else {
		l.tail.Push(it)
		l.shard.wantAppend(l, l.s.now.add(linger))
	}
}

// adopt starts counting an open item, and its memory.
func (l *lane) adopt(it *item) {
	l.move(&it.entry, it.place, 1)
	l.reserve(it, openPart)
	l.inheritRetry(it)
}

// mayHold reports whether a new message would be sent within the hold time, with no backlog ahead of it.
func (l *lane) mayHold(cost int64, since instant) bool {
	if n := l.queue.Len(); n > 0 && l.queue.At(n-1).run != nil && !l.queue.At(n-1).done {
		return false
	}
	if l.count[outbound].count > 0 || l.unexpanded() || len(l.early) > 0 {
		return false
	}
	return (l.queue.Len() == 0 || l.s.now.sub(since) <= l.s.Hold || l.lagging()) && l.near(cost)
}

// near reports whether a message behind those held would have its turn within the hold time.
func (l *lane) near(cost int64) bool {
	s, ahead := l.s, l.count[held].minus(l.heldInFlight())
	paced := max(alwaysHeld, int64(l.rate.perSecond(s.now)*s.Hold.Seconds()))
	switch {
	case l.policy.Paused || max(l.notBefore.sub(s.now), l.capWait()) > s.Hold:
		return false
	case s.batchSink == nil && ahead.count >= paced:
		return false
	case l.shadow != nil:
		return true
	case ahead.count == 0 && l.meter.Wait(s.now.time(), cost) == throttle.Never:
		return true // it is refused as soon as it is looked at
	}
	return l.meter.Estimate(s.now.time(), ahead.count+1, ahead.cost+cost) <= s.Hold
}

// heldInFlight adds up the held messages that are being sent, or near enough.
func (l *lane) heldInFlight() tally {
	if l.count[indexed].count > 0 {
		return tally{}
	}
	return l.inFlight
}
