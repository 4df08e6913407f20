// Package inbox is a shard's progress through its inbox: which messages it has seen, and which of
// them are open, that is, not yet delivered, dead-lettered or deferred.
package inbox

import (
	"iter"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/bitset"
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/codec"
)

const format = 1

// Ref is what it takes to read a record again.
type Ref struct {
	Offset int64
	// Sum and Size tell the record from another at a reused offset.
	Sum  uint32
	Size int
	// Weight adds up its messages' sizes, those passed by reference included.
	Weight int64
}

// Contents is a record, decoded.
type Contents struct {
	Sum      uint32
	Size     int
	Messages []*message.Message
	// Missing are the messages passed by reference that the store no longer has.
	Missing bitset.Set
}

// Message returns message number i, or nil if it is gone. c is nil if the whole record is.
func (c *Contents) Message(i int) *message.Message {
	if c == nil || i >= len(c.Messages) || c.Missing.Has(i) {
		return nil
	}
	return c.Messages[i]
}

// Record is an inbox record that has, or has had, open messages.
type Record struct {
	ref      Ref
	firstSeq int64
	seenAt   when.Instant
	open     bitset.Set
}

func (r *Record) Ref() Ref { return r.ref }

// Seq numbers message i among all of the shard's.
func (r *Record) Seq(i int) int64 { return r.firstSeq + int64(i) }

// SeenAt is when this owner first had the record.
func (r *Record) SeenAt() when.Instant { return r.seenAt }

// Resume counts a record that another owner left as first seen now.
func (r *Record) Resume(now when.Instant) { r.seenAt = now }

func (r *Record) Open(i int)        { r.open.Add(i) }
func (r *Record) Close(i int)       { r.open.Remove(i) }
func (r *Record) IsOpen(i int) bool { return r.open.Has(i) }

// Opened yields the open messages in order. The one just yielded may be closed.
func (r *Record) Opened() iter.Seq[int] { return r.open.All() }

// mark holds the highest offset and time admitted from one source partition.
type mark struct{ offset, time int64 }

// Progress is all that a shard's next owner needs of the inbox, but for the place to read on from.
// The zero value has seen nothing.
type Progress struct {
	lastSeq int64
	marks   map[string]*mark
	// records are in order. Some may have no open message left.
	records []*Record
}

// LastSeq numbers the last message seen.
func (p *Progress) LastSeq() int64 { return p.lastSeq }

// Records has every record with an open message, in order. The caller must not change the slice.
func (p *Progress) Records() []*Record { return p.records }

// Add numbers the messages of the next record. None is open yet.
func (p *Progress) Add(offset int64, c *Contents, now when.Instant) *Record {
	r := &Record{ref: Ref{Offset: offset, Sum: c.Sum, Size: c.Size}, firstSeq: p.lastSeq + 1, seenAt: now}
	for _, m := range c.Messages {
		r.ref.Weight += index.SizeOf(m)
	}
	p.lastSeq += int64(len(c.Messages))
	p.records = append(p.records, r)
	return r
}

// Prune forgets the records that have no open message.
func (p *Progress) Prune() {
	p.records = slices.DeleteFunc(p.records, func(r *Record) bool { return r.open.Len() == 0 })
}

// Admit notes a message's origin, unless it was provably admitted before. An old offset with a
// newer time was not: its source was recreated, or lost its tail.
func (p *Progress) Admit(o message.Origin) (isNew bool) {
	switch m := p.marks[o.Partition]; {
	case m == nil:
		p.setMark(o.Partition, mark{o.Offset, o.Time})
	case o.Offset <= m.offset && o.Time <= m.time:
		return false
	default:
		*m = mark{o.Offset, max(m.time, o.Time)}
	}
	return true
}

func (p *Progress) setMark(partition string, m mark) {
	if p.marks == nil {
		p.marks = make(map[string]*mark)
	}
	p.marks[partition] = &m
}

// Encode takes a description of how messages are dealt to shards. What was admitted proves
// nothing once that has changed.
func (p *Progress) Encode(routing string) []byte {
	w := codec.Writer{format}
	w.Text(routing)
	w.Int(p.lastSeq)
	w.Count(len(p.marks))
	for partition, m := range p.marks {
		w.Text(partition)
		w.Int(m.offset)
		w.Int(m.time)
	}
	w.Count(len(p.records))
	var offset, seq int64
	for _, r := range p.records {
		w.Int(r.ref.Offset - offset)
		w.Int(r.firstSeq - seq)
		w.Uint(uint64(r.ref.Sum))
		w.Count(r.ref.Size)
		w.Int(r.ref.Weight)
		r.open.Write(&w)
		offset, seq = r.ref.Offset, r.firstSeq
	}
	return w
}

// Decode reads what Encode wrote, or nothing for a new shard.
func Decode(data []byte, routing string) (p Progress, err error) {
	if len(data) == 0 {
		return p, nil
	}
	r := codec.Open(data, format)
	sameRouting := r.Text() == routing
	p.lastSeq = r.Int()
	for range r.Count() {
		if partition, m := r.Text(), (mark{offset: r.Int(), time: r.Int()}); sameRouting {
			p.setMark(partition, m)
		}
	}
	var offset, seq int64
	for range r.Count() {
		offset, seq = offset+r.Int(), seq+r.Int()
		ref := Ref{Offset: offset, Sum: uint32(r.Uint()), Size: int(r.Uint()), Weight: r.Int()}
		p.records = append(p.records, &Record{ref: ref, firstSeq: seq, open: bitset.Read(&r)})
	}
	return p, r.Close()
}
