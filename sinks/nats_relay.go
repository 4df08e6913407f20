package sinks

import (
	"context"
	"encoding/json"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"
)

// relay publishes each message of a run from the acknowledgement of the one before. A caller then
// wakes once for a run, and the publishes of all callers leave in few writes.
type relay struct {
	conn *nats.Conn

	mu sync.Mutex
	// prefix is that of the reply subjects, once subscribed.
	prefix string
	last   uint64
	// waiting holds the chains with a publish in flight, by its reply token.
	waiting map[uint64]*chain
}

// chain is a run on its way. Its fields belong to the relay's lock until done has a value.
type chain struct {
	ctx    context.Context
	to     string
	run    []Message
	header func(*Message) nats.Header
	stored int
	token  uint64
	done   chan error
}

// publish returns how many messages were stored, and why not the next.
func (r *relay) publish(ctx context.Context, to string, run []Message, header func(*Message) nats.Header) (int, error) {
	c := &chain{ctx: ctx, to: to, run: run, header: header, done: make(chan error, 1)}
	r.mu.Lock()
	r.advance(c, r.subscribe())
	r.mu.Unlock()
	select {
	case err := <-c.done:
		return c.stored, err
	case <-ctx.Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[c.token] != c {
		return c.stored, <-c.done
	}
	delete(r.waiting, c.token)
	return c.stored, ctx.Err()
}

// subscribe lasts as long as the connection.
func (r *relay) subscribe() error {
	if r.prefix != "" {
		return nil
	}
	prefix := r.conn.NewInbox() + "."
	if _, err := r.conn.Subscribe(prefix+"*", r.acknowledged); err != nil {
		return err
	}
	r.prefix, r.waiting = prefix, make(map[uint64]*chain)
	return nil
}

// advance publishes the chain's next message, or ends the chain.
func (r *relay) advance(c *chain, err error) {
	if err == nil && c.stored < len(c.run) {
		if err = c.ctx.Err(); err == nil {
			r.last++
			m := &c.run[c.stored]
			err = r.conn.PublishMsg(&nats.Msg{Subject: c.to, Reply: r.prefix + strconv.FormatUint(r.last, 36), Header: c.header(m), Data: m.Body})
		}
		if err == nil {
			c.token, r.waiting[r.last] = r.last, c
			return
		}
	}
	c.done <- err
}

func (r *relay) acknowledged(reply *nats.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	token, _ := strconv.ParseUint(reply.Subject[len(r.prefix):], 36, 64) // 0 is no chain's
	c := r.waiting[token]
	if c == nil {
		return
	}
	delete(r.waiting, token)
	err := ackError(reply)
	if err == nil {
		c.stored++
	}
	r.advance(c, err)
}

// ackError is nil if a stream has stored the message.
func ackError(reply *nats.Msg) error {
	if len(reply.Data) == 0 && reply.Header.Get("Status") == "503" {
		return nats.ErrNoResponders
	}
	if refusal := gjson.GetBytes(reply.Data, "error"); refusal.Exists() {
		var err jetstream.APIError
		if json.Unmarshal([]byte(refusal.Raw), &err) == nil {
			return &err
		}
	} else if gjson.GetBytes(reply.Data, "stream").Exists() {
		return nil
	}
	return jetstream.ErrInvalidJSAck
}
