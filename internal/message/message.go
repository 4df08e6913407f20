// Package message defines a message on its way through Weir, and the formats it is stored in.
package message

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

// Origin is a message's place in its source.
type Origin struct {
	// Partition names one ordered source partition. It changes if the source is known to be recreated.
	Partition string
	// Offset rises within a partition, perhaps with gaps.
	Offset int64
	// Time is the source's timestamp in Unix nanoseconds, the same on every read.
	Time int64
}

// ReplayPartition is where replayed dead letters come from. Like any, it may gain "#" and a generation.
const ReplayPartition = "replay"

// Replayed reports whether the message has been a dead letter.
func (o Origin) Replayed() bool {
	name, _, _ := strings.Cut(o.Partition, "#")
	return name == ReplayPartition
}

func (o Origin) published() time.Time {
	if o.Time <= 0 {
		return time.Time{}
	}
	return time.Unix(0, o.Time)
}

// ID identifies a message by its origin.
type ID [16]byte

// ID is the same for every read of one source message, and differs between messages.
func (o Origin) ID() ID {
	buf := make([]byte, 0, 128)
	buf = binary.BigEndian.AppendUint64(buf, uint64(o.Offset))
	buf = binary.BigEndian.AppendUint64(buf, uint64(o.Time))
	sum := sha256.Sum256(append(buf, o.Partition...))
	return ID(sum[:16])
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// Message is what a producer published, and what intake found out about it.
type Message struct {
	// A source fills these. Nil and empty slices differ.
	Origin         Origin
	Subject, Topic string
	Key, Body      []byte
	Headers        []delivery.Header

	// Intake fills the rest.
	Tenant string
	Class  string
	Cost   int64
	// OrderKey is a hash of the key that orders the message within its tenant; 0 is none.
	OrderKey uint64
	// Received is when intake read the message, in Unix nanoseconds.
	Received int64
	// Problem, if set, is why the message must become a dead letter.
	Problem string
	// ByReference means that the source's fields, except Origin, are too large for a broker
	// record and are kept in the store under Origin.ID().
	ByReference bool
}

// Header returns the first header of that name, in any case.
func (m *Message) Header(name string) ([]byte, bool) {
	for _, h := range m.Headers {
		if strings.EqualFold(h.Name, name) {
			return h.Value, true
		}
	}
	return nil, false
}

// Size is the number of bytes of the producer's that the message carries.
func (m *Message) Size() int {
	n := len(m.Subject) + len(m.Topic) + len(m.Key) + len(m.Body)
	for _, h := range m.Headers {
		n += len(h.Name) + len(h.Value)
	}
	return n
}

// ForSink returns the message as a sink sees it on the given attempt.
func (m *Message) ForSink(attempt int, webhook delivery.Webhook) delivery.Message {
	id := m.Origin.ID().String()
	key := id
	if own, _ := m.Header("Idempotency-Key"); len(bytes.TrimSpace(own)) > 0 {
		key = string(own)
	}
	return delivery.Message{
		ID: id, IdempotencyKey: key, Tenant: m.Tenant, Class: m.Class, Cost: m.Cost, Subject: m.Subject, Topic: m.Topic,
		Key: m.Key, Body: m.Body, Headers: m.Headers, Published: m.Origin.published(), Received: time.Unix(0, m.Received),
		Attempt: attempt, Webhook: webhook,
	}
}
