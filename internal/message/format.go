package message

import (
	"bytes"

	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/message/delivery"
)

// Format is the version of the formats in this file.
const Format = 1

// classFormat is the version of a message that has a class, and of no other.
const classFormat = 2

// Marshal returns the whole message, as dead letters and blobs keep it.
func Marshal(m *Message) []byte {
	whole := *m
	whole.ByReference = false
	w := make(codec.Writer, 0, m.Size()+128)
	write(&w, &whole, m.Body)
	return w
}

// Unmarshal reads what Marshal wrote. The message shares memory with data.
func Unmarshal(data []byte) (*Message, error) { return unmarshalLike(data, new(Message)) }

// unmarshalLike shares the texts that the message has in common with its neighbour.
func unmarshalLike(data []byte, like *Message) (*Message, error) {
	if len(data) == 0 || data[0] < classFormat {
		r := codec.Open(data, Format)
		m := read(&r, like)
		return m, r.Close()
	}
	r := codec.Open(data, classFormat)
	class := r.TextLike(like.Class)
	m := read(&r, like)
	if m.Class = class; class == "" {
		r.Fail()
	}
	return m, r.Close()
}

// Pack adds a message to an inbox record, which starts as nil. Of a message passed by
// reference it leaves out what the store keeps.
func Pack(record []byte, m *Message) []byte {
	var scratch [512]byte
	one := codec.Writer(scratch[:0])
	write(&one, m, m.Body)
	w := codec.Writer(record)
	if len(w) == 0 {
		w = append(w, Format)
	}
	w.Bytes(one)
	return w
}

// Unpack reads an inbox record. Each message gets its own memory, so that one that waits does
// not keep the whole record alive.
func Unpack(record []byte) ([]*Message, error) {
	var messages []*Message
	r := codec.Open(record, Format)
	for last := new(Message); r.More(); {
		m, err := unmarshalLike(bytes.Clone(r.Bytes()), last)
		if err != nil {
			return nil, err
		}
		messages, last = append(messages, m), m
	}
	return messages, r.Close()
}

// Wrap splits a message into the envelope and body of a delay record.
func Wrap(m *Message) (envelope, body []byte) {
	w := make(codec.Writer, 0, m.Size()-len(m.Body)+128)
	write(&w, m, m.Body[:0])
	if m.ByReference {
		return w, nil
	}
	return w, m.Body
}

// Unwrap joins what Wrap split.
func Unwrap(envelope, body []byte) (*Message, error) {
	m, err := Unmarshal(envelope)
	if len(body) > 0 {
		m.Body = body
	}
	return m, err
}

// WrapBound is at least the number of bytes that any format here adds to the message's Size.
func WrapBound(m *Message) int {
	return 96 + len(m.Origin.Partition) + len(m.Tenant) + 2*len(m.Class) + len(m.Problem) + 10*len(m.Headers)
}

func write(w *codec.Writer, m *Message, body []byte) {
	if m.Class == "" {
		*w = append(*w, Format)
	} else {
		*w = append(*w, classFormat)
		w.Text(m.Class)
	}
	w.Text(m.Tenant)
	w.Text(m.Origin.Partition)
	w.Int(m.Origin.Offset)
	w.Int(m.Origin.Time)
	w.Int(m.Received - m.Origin.Time)
	w.Int(m.Cost)
	w.Uint(m.OrderKey)
	w.Text(m.Problem)
	w.Bool(m.ByReference)
	if m.ByReference {
		return
	}
	w.Text(m.Subject)
	w.Text(m.Topic)
	w.Bytes(m.Key)
	w.Count(len(m.Headers))
	for _, h := range m.Headers {
		w.Text(h.Name)
		w.Bytes(h.Value)
	}
	w.Bytes(body)
}

func read(r *codec.Reader, like *Message) *Message {
	m := &Message{Tenant: r.TextLike(like.Tenant), Origin: Origin{Partition: r.TextLike(like.Origin.Partition), Offset: r.Int(), Time: r.Int()}}
	m.Received = m.Origin.Time + r.Int()
	m.Cost, m.OrderKey, m.Problem, m.ByReference = r.Int(), r.Uint(), r.Text(), r.Bool()
	if m.ByReference {
		return m
	}
	m.Subject, m.Topic, m.Key = r.TextLike(like.Subject), r.TextLike(like.Topic), r.Bytes()
	if n := r.Count(); n > 0 {
		m.Headers = make([]delivery.Header, n)
		for i := range m.Headers {
			usual := ""
			if i < len(like.Headers) {
				usual = like.Headers[i].Name
			}
			m.Headers[i] = delivery.Header{Name: r.TextLike(usual), Value: r.Bytes()}
		}
	}
	m.Body = r.Bytes()
	return m
}
