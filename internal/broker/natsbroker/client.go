package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	errDisconnected = errors.New("the connection to NATS is down")
	errSilent       = errors.New("NATS stopped answering")
)

// client is a connection, with the calls that the jetstream package lacks or gets wrong.
type client struct {
	conn *nats.Conn
	js   jetstream.JetStream
	// api is the prefix of the JetStream API's subjects, with its dot.
	api string
	log *slog.Logger
}

// serverIs reports whether the connected server has at least version 2.minor.
func (c *client) serverIs(minor int) bool {
	var gotMajor, gotMinor int
	_, err := fmt.Sscanf(c.conn.ConnectedServerVersion(), "%d.%d", &gotMajor, &gotMinor)
	return err == nil && (gotMajor > 2 || gotMajor == 2 && gotMinor >= minor)
}

func (c *client) streamInfo(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stream, err := c.js.Stream(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("look up stream %s: %w", name, err)
	}
	return stream.CachedInfo(), nil
}

// identity tells a stream from an earlier one of the same name.
func identity(info *jetstream.StreamInfo) int64 { return info.Created.UnixNano() }

// refused reports whether the server turned a request down for good.
func refused(err error) bool {
	var api *jetstream.APIError
	return errors.As(err, &api) && api.Code != http.StatusServiceUnavailable &&
		(api.Code != http.StatusInternalServerError || api.ErrorCode == errCodeStreamInvalidConfig) &&
		api.Code != http.StatusTooManyRequests && api.ErrorCode != errCodeNoPeers
}

const (
	errCodeNoPeers             = 10005
	errCodeStreamInvalidConfig = 10052
)

// mailbox receives replies for as long as the connection stays up.
type mailbox struct {
	conn    *nats.Conn
	prefix  string
	sub     *nats.Subscription
	replies chan *nats.Msg
	down    chan nats.Status
	timer   *time.Timer
}

// openMailbox listens on prefix plus one token. It drops replies past capacity that wait unread.
func (c *client) openMailbox(capacity int) (*mailbox, error) {
	m := &mailbox{
		conn: c.conn, prefix: c.conn.NewInbox() + ".", replies: make(chan *nats.Msg, capacity),
		down: c.conn.StatusChanged(nats.RECONNECTING, nats.CLOSED), timer: time.NewTimer(patience),
	}
	err := errDisconnected
	if c.conn.IsConnected() {
		m.sub, err = c.conn.ChanSubscribe(m.prefix+"*", m.replies)
	}
	if err != nil {
		m.close()
		return nil, err
	}
	return m, nil
}

func (m *mailbox) close() {
	m.timer.Stop()
	m.conn.RemoveStatusListener(m.down)
	if m.sub != nil {
		_ = m.sub.Unsubscribe() // It fails only on a closed connection, which has no subscriptions.
	}
}

// receive returns the next reply, or errSilent if none comes within wait.
func (m *mailbox) receive(ctx context.Context, wait time.Duration) (*nats.Msg, error) {
	select {
	case msg := <-m.replies:
		return msg, nil
	default:
	}
	m.timer.Reset(wait)
	select {
	case msg := <-m.replies:
		return msg, nil
	case <-m.down:
		return nil, errDisconnected
	case <-m.timer.C:
		return nil, errSilent
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// pipeline is many requests, of which a window is in flight.
type pipeline struct {
	requests, window int
	// extraReplies is how many replies may come beyond one a request.
	extraReplies int
	request      func(i int) *nats.Msg
	// reply says whether it was the last one to request i.
	reply func(i int, msg *nats.Msg) (last bool, err error)
}

// run sends each request once, in order, and stops at the first error.
func (c *client) run(ctx context.Context, p pipeline) error {
	if p.requests == 0 {
		return nil
	}
	box, err := c.openMailbox(min(p.requests, p.window) + p.extraReplies)
	if err != nil {
		return err
	}
	defer box.close()
	for sent, answered := 0, 0; answered < p.requests; {
		if err := ctx.Err(); err != nil {
			return err
		}
		for ; sent < p.requests && sent-answered < p.window; sent++ {
			msg := p.request(sent)
			msg.Reply = box.prefix + strconv.Itoa(sent)
			if err := c.conn.PublishMsg(msg); err != nil {
				return err
			}
		}
		last, err := p.receive(ctx, box, sent)
		if err != nil {
			return err
		}
		if last {
			answered++
		}
	}
	return nil
}

func (p pipeline) receive(ctx context.Context, box *mailbox, sent int) (last bool, err error) {
	msg, err := box.receive(ctx, patience)
	if err != nil {
		return false, err
	}
	i, err := strconv.Atoi(msg.Subject[min(len(box.prefix), len(msg.Subject)):])
	if err != nil || i < 0 || i >= sent {
		return false, fmt.Errorf("reply on unknown subject %q", msg.Subject)
	}
	return p.reply(i, msg)
}

// ask sends one request that has up to that many replies.
func (c *client) ask(ctx context.Context, replies int, subject, request string, reply func(*nats.Msg) (last bool, err error)) error {
	return c.run(ctx, pipeline{
		requests: 1, window: 1, extraReplies: replies - 1,
		request: func(int) *nats.Msg { return &nats.Msg{Subject: subject, Data: []byte(request)} },
		reply:   func(_ int, msg *nats.Msg) (bool, error) { return reply(msg) },
	})
}

// Status codes of the replies that the server itself writes.
const (
	statusHeartbeat    = "100"
	statusEndOfBatch   = "204"
	statusExpired      = "408"
	statusConflict     = "409"
	statusNoResponders = "503"
)

// status means something only in a reply that is known not to be a stored message, since a
// producer can set the same header.
func status(msg *nats.Msg) string { return msg.Header.Get("Status") }
