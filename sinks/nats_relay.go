package sinks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"
)

const (
	// Up to maxLinked messages go out together, while the sink has under maxUnanswered in flight.
	maxLinked, maxUnanswered = 256, 384

	natsWrongLastMsgID jetstream.ErrorCode = 10070
)

// relay publishes a run in order, each step from the acknowledgement of the one before. A caller
// wakes once for a run, and the publishes of all callers leave in few writes.
//
// A step is one message, or several that are linked: each names the one before as the stream's
// last message, so that none is stored unless those before it are. Another publisher can break a
// link, which costs only a shorter step.
type relay struct {
	conn *nats.Conn

	mu sync.Mutex
	// sub receives the replies, on prefix plus a token.
	sub    *nats.Subscription
	prefix string
	last   uint64
	// waiting holds the chains with a publish in flight, by its reply token.
	waiting map[uint64]*chain
	// step is how many messages to link, beyond the first. It shrinks when links break.
	step int
}

// chain is a run on its way. Its fields belong to the relay's lock until done has a value.
type chain struct {
	ctx    context.Context
	to     string
	run    []Message
	header func(*Message) nats.Header
	// link says that the stream is known to honour links.
	link   bool
	stored int
	done   chan error

	// The step in flight has that many tokens from first on, of which some are unanswered.
	first              uint64
	tokens, unanswered int
	// good is how many of them lead without a failure, and err is the first failure.
	good int
	err  error
}

// publish returns how many messages were stored, and why not the next.
func (r *relay) publish(c *chain) (int, error) {
	c.done = make(chan error, 1)
	r.mu.Lock()
	r.advance(c, r.subscribe())
	r.mu.Unlock()
	select {
	case err := <-c.done:
		return c.stored, err
	case <-c.ctx.Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.unanswered == 0 {
		return c.stored, <-c.done
	}
	for i := range uint64(c.tokens) {
		delete(r.waiting, c.first+i)
	}
	return c.stored, c.ctx.Err()
}

func (r *relay) subscribe() (err error) {
	if r.sub == nil {
		r.sub, err = r.conn.Subscribe(r.prefix+"*", r.acknowledged)
	}
	return err
}

func (r *relay) unsubscribe() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	sub := r.sub
	if r.sub = nil; sub == nil {
		return nil
	}
	return sub.Unsubscribe()
}

// advance publishes the chain's next step, or ends the chain.
func (r *relay) advance(c *chain, err error) {
	rest := c.run[c.stored:]
	if err == nil && len(rest) > 0 {
		err = cmp.Or(c.ctx.Err(), connected(r.conn))
	}
	if err != nil || len(rest) == 0 {
		c.done <- err
		return
	}
	size := 1
	if c.link {
		size += max(min(r.step, maxUnanswered-len(r.waiting)), 0)
	}
	c.first, c.tokens, c.err = r.last+1, 0, nil
	for i := 0; i < min(size, len(rest)) && c.err == nil; i++ {
		header := c.header(&rest[i])
		if i > 0 {
			header[jetstream.ExpectedLastMsgIDHeader] = []string{rest[i-1].ID}
		}
		r.last++
		msg := &nats.Msg{Subject: c.to, Reply: r.prefix + strconv.FormatUint(r.last, 36), Header: header, Data: rest[i].Body}
		if c.err = r.conn.PublishMsg(msg); c.err == nil {
			r.waiting[r.last] = c
			c.tokens++
		}
	}
	if c.good, c.unanswered = c.tokens, c.tokens; c.tokens == 0 {
		c.done <- c.err
	}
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
	if err := ackError(reply); err != nil && int(token-c.first) < c.good {
		c.good, c.err = int(token-c.first), err
	}
	if c.unanswered--; c.unanswered > 0 {
		return
	}
	c.stored += c.good
	switch refusal, _ := errors.AsType[*jetstream.APIError](c.err); {
	case c.good > 0 && refusal != nil && refusal.ErrorCode == natsWrongLastMsgID:
		r.step, c.err = r.step/2, nil
	case c.good > 0 && isTooLargeForNATS(c.err):
		c.err = nil // it may fit without the link
	case c.good > r.step:
		r.step = min(r.step+4, maxLinked-1)
	}
	r.advance(c, c.err)
}

// connected keeps a publish out of the reconnect buffer, if conn has one.
func connected(conn *nats.Conn) error {
	if !conn.IsConnected() {
		return unsentError{nats.ErrDisconnected}
	}
	return nil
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
