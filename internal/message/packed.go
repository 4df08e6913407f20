package message

import (
	"bytes"

	"github.com/weir/weir/internal/message/codec"
)

// packedFormat is the version of a delay record's envelope if the record holds several messages.
// It follows those of a message, so that a build that knows only those sees a newer record.
const packedFormat = 3

// Numbered is a message with the seq that its shard gave it, by which it is found in a packed record.
type Numbered struct {
	Seq int64
	*Message
}

// shared lists the fields that a lane's messages mostly have in common. A packed record's envelope
// has those of its first message, and each message says by a bit that its own is the same.
func (m *Message) shared() [5]*string {
	return [...]*string{&m.Tenant, &m.Class, &m.Origin.Partition, &m.Subject, &m.Topic}
}

// carried is a copy of m without the shared fields that the store keeps for it, if any.
func (m *Message) carried() Message {
	c := *m
	if c.ByReference {
		c.Subject, c.Topic = "", ""
	}
	return c
}

// WrapAll returns the envelope and body of one delay record for all the messages.
// Together they are no larger than the messages' sizes and WrapBounds.
func WrapAll(messages []Numbered) (envelope, body []byte) {
	if len(messages) == 1 {
		return Wrap(messages[0].Message)
	}
	head, size := codec.Writer{packedFormat}, 0
	first := messages[0].carried()
	for _, text := range first.shared() {
		head.Text(*text)
	}
	head.Count(len(messages))
	for _, m := range messages {
		if size += 64; !m.ByReference {
			size += m.Size()
		}
	}
	w, one, last := make(codec.Writer, 0, size), make(codec.Writer, 0, 1024), int64(0)
	for _, m := range messages {
		own, same := m.carried(), uint64(0)
		for i, text := range own.shared() {
			if *text == *first.shared()[i] {
				*text, same = "", same|1<<i
			}
		}
		one = one[:0]
		write(&one, &own, own.Body)
		w.Int(m.Seq - last)
		w.Uint(same)
		w.Bytes(one)
		last = m.Seq
	}
	return head, w
}

// Record is a delay record, whose messages are decoded only as they are asked for.
type Record struct {
	// lone is the message of a record that is not packed.
	lone    *Message
	first   Message
	members []member
	// next is where Find starts to look, since messages are mostly asked for in order.
	next int
}

type member struct {
	seq  int64
	same uint64
	data []byte
}

// OpenRecord reads what WrapAll or Wrap returned.
func OpenRecord(envelope, body []byte) (*Record, error) {
	if len(envelope) == 0 || envelope[0] < packedFormat {
		m, err := Unwrap(envelope, body)
		return &Record{lone: m}, err
	}
	record, head := new(Record), codec.Open(envelope, packedFormat)
	for _, text := range record.first.shared() {
		*text = head.Text()
	}
	count := head.Uint()
	if err := head.Close(); err != nil {
		return nil, err
	}
	r, last := codec.Fields(body), int64(0)
	for record.members = make([]member, 0, min(count, uint64(len(body)))); r.More(); {
		last += r.Int()
		record.members = append(record.members, member{last, r.Uint(), r.Bytes()})
	}
	if uint64(len(record.members)) != count {
		r.Fail()
	}
	return record, r.Close()
}

// Len counts the record's messages.
func (r *Record) Len() int { return max(len(r.members), 1) }

// Find returns the message with that seq, or nil. A record that is not packed has no seq, and returns
// its message for any. A packed message gets its own memory, so that it does not keep the record alive.
func (r *Record) Find(seq int64) (*Message, error) {
	for range r.members {
		found := r.members[r.next]
		if r.next = (r.next + 1) % len(r.members); found.seq != seq {
			continue
		}
		m, err := Unmarshal(bytes.Clone(found.data))
		for i, text := range m.shared() {
			if found.same&(1<<i) != 0 {
				*text = *r.first.shared()[i]
			}
		}
		return m, err
	}
	return r.lone, nil
}
