package message

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/weir/weir/internal/message/delivery"
)

// randomMessage favours the edges: nil, empty, the longest varints, and lengths that need more bytes.
func randomMessage(r *rand.Rand) *Message {
	data := func() []byte {
		n := []int{-1, 0, 1, 127, 128, 300, 17_000}[r.IntN(7)]
		if n < 0 {
			return nil
		}
		return bytes.Repeat([]byte{byte(r.Uint32())}, n)
	}
	number := func() int64 { return []int64{0, -1, math.MinInt64, math.MaxInt64, r.Int64()}[r.IntN(5)] }
	m := &Message{
		Origin: Origin{string(data()), number(), number()}, Subject: string(data()), Topic: string(data()), Key: data(), Body: data(),
		Tenant: string(data()), Cost: number(), OrderKey: uint64(number()), Received: number(), Problem: string(data()),
		ByReference: r.IntN(4) == 0,
	}
	for range r.IntN(4) {
		m.Headers = append(m.Headers, delivery.Header{Name: string(data()), Value: data()})
	}
	return m
}

// travelling is what a broker record keeps of m.
func travelling(m *Message) *Message {
	kept := *m
	if m.ByReference {
		kept.Subject, kept.Topic, kept.Key, kept.Body, kept.Headers = "", "", nil, nil, nil
	}
	return &kept
}

func TestFormatsRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for i := range 300 {
		m, other := randomMessage(r), randomMessage(r)
		whole := *m
		whole.ByReference = false
		if got, err := Unmarshal(Marshal(m)); err != nil || !reflect.DeepEqual(got, &whole) {
			t.Fatalf("message %d changed through Marshal: %v", i, err)
		}
		record := Pack(Pack(nil, m), other)
		got, err := Unpack(record)
		clear(record)
		if err != nil || !reflect.DeepEqual(got, []*Message{travelling(m), travelling(other)}) {
			t.Fatalf("message %d changed through Pack: %v", i, err)
		}
		// Brokers do not all keep nil and empty apart, so the envelope has to.
		envelope, body := Wrap(m)
		if got, err := Unwrap(envelope, append([]byte{}, body...)); err != nil || !reflect.DeepEqual(got, travelling(m)) {
			t.Fatalf("message %d changed through Wrap: %v", i, err)
		}
	}
}

func TestWrapBoundBounds(t *testing.T) {
	big := make([]byte, 1<<21) // its length takes four bytes
	messages := []*Message{{}, {
		Origin: Origin{string(big), math.MinInt64, math.MinInt64}, Subject: string(big), Topic: string(big), Key: big, Body: big,
		Headers: []delivery.Header{{Name: string(big), Value: big}},
		Tenant:  string(big), Cost: math.MinInt64, OrderKey: math.MaxUint64, Problem: string(big),
	}, {Headers: make([]delivery.Header, 20_000)}}
	r := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		messages = append(messages, randomMessage(r))
	}
	for i, m := range messages {
		envelope, body := Wrap(m)
		if size, bound := max(len(Marshal(m)), len(Pack(nil, m)), len(envelope)+len(body)), m.Size()+WrapBound(m); size > bound {
			t.Errorf("message %d takes %d bytes, over the bound of %d", i, size, bound)
		}
	}
}

var sample = &Message{
	Origin: Origin{"p", 1, 2}, Subject: "s", Body: []byte("b"), Headers: []delivery.Header{{Name: "h", Value: []byte{}}},
	Tenant: "t", Cost: 1, OrderKey: 9, Received: 5,
}

func TestStoredFormsNeverChange(t *testing.T) {
	const stored = "\x01\x01t\x01p\x02\x04\x06\x02\x09\x00\x00\x01s\x00\x00\x01\x01h\x01\x02b"
	if got := string(Marshal(sample)); got != stored {
		t.Errorf("Marshal = %q", got)
	}
	for n := range len(stored) {
		if _, err := Unmarshal([]byte(stored[:n])); err == nil {
			t.Errorf("read a message cut to %d bytes", n)
		}
	}
	if got := ShardOf("a", 256); got != 0x5b { // XXH64("a") is 0xd24ec4f1a98c6e5b
		t.Errorf("ShardOf = %#x", got)
	}
}

func FuzzDecoders(f *testing.F) {
	f.Add(Marshal(sample))
	f.Add(Pack(Pack(nil, sample), &Message{ByReference: true}))
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, _ := Unpack(data)
		if m, err := Unwrap(data, nil); err == nil {
			messages = append(messages, m)
		}
		for _, m := range messages {
			if again, err := Unpack(Pack(nil, m)); err != nil || !reflect.DeepEqual(again, []*Message{m}) {
				t.Fatalf("%+v came back as %+v, %v", m, again, err)
			}
		}
	})
}

func TestIdempotencyKey(t *testing.T) {
	keys := map[string]bool{}
	for _, o := range []Origin{{"p", 1, 2}, {"q", 1, 2}, {"p", 2, 2}, {"p", 1, 3}, {"p", 2, 1}} {
		m := Message{Origin: o, Headers: []delivery.Header{{Name: "Idempotency-Key", Value: []byte(" ")}}}
		keys[m.ForSink(1, delivery.Webhook{}).IdempotencyKey] = true
		keys[m.ForSink(2, delivery.Webhook{}).IdempotencyKey] = true
	}
	if len(keys) != 5 {
		t.Errorf("5 messages have %d keys", len(keys))
	}
	own := Message{Headers: []delivery.Header{{Name: "idempotency-key", Value: []byte("mine")}}}
	if got := own.ForSink(1, delivery.Webhook{}).IdempotencyKey; got != "mine" {
		t.Errorf("the producer's key became %q", got)
	}
}

func TestCheckTenant(t *testing.T) {
	for name, valid := range map[string]bool{
		">": true, "*": true, "a b": true, "Жук": true, strings.Repeat("x", 256): true,
		"": false, "a\x00": false, "\xff": false, strings.Repeat("x", 257): false,
	} {
		if err := CheckTenant(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}
