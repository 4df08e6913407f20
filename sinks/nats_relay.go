package sinks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/weir/weir/internal/ring"
)

const (
	// A step has up to maxLinked messages. One of more than shortStep waits while the sink has maxInFlight
	// on their way, so that a quiet tenant's message never finds a long queue at the server.
	maxLinked, shortStep, maxInFlight = 1000, 4, 1000
	// While steps wait, that count starts afresh this often, since some subjects may get no answer at all.
	countFor = 100 * time.Millisecond
	// trustAfter is how many linked steps in a row must hold before any is silent.
	trustAfter = 16

	natsWrongLastMsgID jetstream.ErrorCode = 10070
)

// relay publishes a run in order, each step from the acknowledgement of the one before. A caller
// wakes once for a run, and the publishes of all callers leave in few writes.
//
// A step is one message, or several that are linked: each names the one before as the stream's
// last message, so that none is stored unless those before it are. Another publisher can break a
// link, which costs only a shorter step.
//
// While links hold, steps are silent: only the first and last message ask for a reply, and their
// sequences prove the rest. Without that proof the rest goes again, and the stream drops what it has.
type relay struct {
	conn *nats.Conn

	mu sync.Mutex
	// sub receives the replies, on prefix plus a token.
	sub    *nats.Subscription
	prefix string
	last   uint64
	// waiting holds the chains with a step in flight, by its reply tokens.
	waiting map[uint64]*chain
	// inFlight counts the messages of those steps whose tokens are above uncounted.
	inFlight  int
	uncounted uint64
	// queued have a long step to make, or have been given up. While there are any, recount is set.
	queued  ring.Queue[*chain]
	recount *time.Timer
	// reach is how many messages to link, beyond the first. It shrinks when links break.
	reach int
	// held counts the linked steps since one failed.
	held int
}

// chain is a run on its way. Its fields belong to the relay's lock until it has ended.
type chain struct {
	ctx context.Context
	to  string
	run []Message
	// can is what the stream is known to support.
	can streamAbilities
	// place is the caller's number for it, and shed the place of its headers in natsHeaders.
	place, shed int
	// stored counts its messages, and err says why the next is not among them.
	stored int
	err    error
	// doubted says that more may be stored, by a silent step.
	doubted, ended bool
	done           chan<- *chain
	step           step
}

// step is a chain's publishes in flight.
type step struct {
	size   int
	silent bool
	// It has that many tokens from first on, of which some are unanswered.
	first              uint64
	tokens, unanswered int
	// good is how many tokens lead without a failure, and err is the first failure.
	good int
	err  error
	// ends are the sequences at which a silent step's first and last message were newly stored, or 0.
	ends [2]uint64
}

// publish sends the chains side by side, and calls ended for each as it ends.
func (r *relay) publish(ctx context.Context, chains []chain, ended func(*chain)) {
	done := make(chan *chain, len(chains))
	r.mu.Lock()
	for i := range chains {
		chains[i].ctx, chains[i].done = ctx, done
		r.advance(&chains[i], r.subscribe())
	}
	r.mu.Unlock()
	for left, cut := len(chains), ctx.Done(); left > 0; {
		select {
		case c := <-done:
			left--
			ended(c)
		case <-cut:
			cut = nil
			r.giveUp(chains, ctx.Err())
		}
	}
}

func (r *relay) giveUp(chains []chain, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range chains {
		if c := &chains[i]; !c.ended {
			for token := range uint64(c.step.tokens) {
				delete(r.waiting, c.step.first+token)
			}
			r.end(&c.step)
			r.finish(c, err)
		}
	}
	r.startQueued()
}

// finish ends the chain, unless its next message may fit with fewer headers. A refused message is not stored.
func (r *relay) finish(c *chain, err error) {
	if isTooLargeForNATS(err) && c.shed+1 < len(natsHeaders) {
		c.run, c.can, c.shed, c.step = c.run[:c.stored+1], streamAbilities{}, c.shed+1, step{}
		r.start(c)
		return
	}
	c.err, c.ended = err, true
	c.done <- c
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

// advance starts or queues the chain's next step, or ends the chain.
func (r *relay) advance(c *chain, err error) {
	switch c.step = (step{}); {
	case err != nil || c.stored == len(c.run):
		r.finish(c, err)
	case r.stepSize(c) > shortStep:
		r.queued.Push(c)
	default:
		r.start(c)
	}
	r.startQueued()
}

func (r *relay) startQueued() {
	for r.queued.Len() > 0 && r.inFlight < maxInFlight {
		if c := r.queued.Pop(); !c.ended { // or its run is no longer the sink's
			r.start(c)
		}
	}
	if r.queued.Len() > 0 && r.recount == nil {
		r.recount = time.AfterFunc(countFor, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.inFlight, r.uncounted, r.recount = 0, r.last, nil
			r.startQueued()
		})
	}
}

func (r *relay) end(s *step) {
	if s.first > r.uncounted {
		r.inFlight -= s.size
	}
}

func (r *relay) stepSize(c *chain) int {
	if !c.can.link {
		return 1
	}
	return min(1+r.reach, len(c.run)-c.stored)
}

func (r *relay) start(c *chain) {
	if err := cmp.Or(c.ctx.Err(), connected(r.conn)); err != nil {
		if unsent, ok := errors.AsType[unsentError](err); ok && c.doubted {
			err = unsent.error
		}
		r.finish(c, err)
		return
	}
	messages, s := c.run[c.stored:][:r.stepSize(c)], &c.step
	s.first, s.silent = r.last+1, len(messages) > 2 && c.can.dedupe && r.held >= trustAfter
	for i := range messages {
		msg := &nats.Msg{Subject: c.to, Header: natsHeaders[c.shed](&messages[i]), Data: messages[i].Body}
		if i > 0 {
			msg.Header[jetstream.ExpectedLastMsgIDHeader] = []string{messages[i-1].ID}
		}
		if !s.silent || i == 0 || i == len(messages)-1 {
			r.last++
			msg.Reply = r.prefix + strconv.FormatUint(r.last, 36)
		}
		if s.err = r.conn.PublishMsg(msg); s.err != nil {
			break
		}
		if s.size++; msg.Reply != "" {
			r.waiting[r.last] = c
			s.tokens++
		}
	}
	if s.good, s.unanswered, r.inFlight = s.tokens, s.tokens, r.inFlight+s.size; s.tokens == 0 {
		r.finish(c, s.err)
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
	s, place := &c.step, int(token-c.step.first)
	switch err := ackError(reply); {
	case err != nil && place < s.good:
		s.good, s.err = place, err
	case err == nil && s.silent && !gjson.GetBytes(reply.Data, "duplicate").Bool():
		s.ends[place] = gjson.GetBytes(reply.Data, "seq").Uint()
	}
	if s.unanswered--; s.unanswered == 0 {
		stored, err := r.conclude(s)
		c.stored, c.doubted = c.stored+stored, c.doubted || s.silent && stored < s.size
		r.end(s)
		r.advance(c, err)
	}
}

// conclude returns how many of a step's messages are known to be stored, and an error if the next is not worth another step.
func (r *relay) conclude(s *step) (stored int, err error) {
	refusal, _ := errors.AsType[*jetstream.APIError](s.err)
	broken := refusal != nil && refusal.ErrorCode == natsWrongLastMsgID
	switch stored, err = s.good, s.err; {
	case stored == 0:
	case s.silent && s.ends[0] != 0 && s.ends[1] == s.ends[0]+uint64(s.size-1):
		stored = s.size
	case s.silent:
		stored, err = 1, nil
	case broken, isTooLargeForNATS(err): // it may fit without the link
		err = nil
	}
	switch {
	case stored < s.size || s.err != nil:
		if r.held = 0; broken {
			r.reach /= 2
		}
	case stored > r.reach:
		r.reach = min(r.reach+4+r.reach/16, maxLinked-1)
		fallthrough
	case stored > 1:
		r.held++
	}
	return stored, err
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
