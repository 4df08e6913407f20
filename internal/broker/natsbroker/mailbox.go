package natsbroker

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// mailbox receives replies for as long as the connection stays up.
type mailbox struct {
	conn    *nats.Conn
	prefix  string
	sub     *nats.Subscription
	replies chan *nats.Msg
	down    chan nats.Status
	timer   *time.Timer
	// used counts the reply subjects that earlier pipelines have taken.
	used int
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

// Up to maxSpare mailboxes of spareCapacity are kept for reuse.
const maxSpare, spareCapacity = 64, 1024

// borrowMailbox is openMailbox, unless a spare one will do.
func (c *client) borrowMailbox(capacity int) (*mailbox, error) {
	for capacity <= spareCapacity {
		select {
		case m := <-c.spare:
			if len(m.down) == 0 && len(m.replies) == 0 && c.conn.IsConnected() {
				return m, nil
			}
			m.close()
		default:
			return c.openMailbox(spareCapacity)
		}
	}
	return c.openMailbox(capacity)
}

// returnMailbox takes one whose requests have all been answered.
func (c *client) returnMailbox(m *mailbox) {
	if cap(m.replies) == spareCapacity {
		select {
		case c.spare <- m:
			return
		default:
		}
	}
	m.close()
}

func (c *client) closeSpare() {
	for {
		select {
		case m := <-c.spare:
			m.close()
		default:
			return
		}
	}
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
