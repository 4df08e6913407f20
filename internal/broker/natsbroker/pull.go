package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// linger is how long a batch waits for a message that the server says it has.
const linger = 2 * time.Millisecond

// delivery is a stored message, as a consumer delivered it.
type delivery struct {
	*nats.Msg
	*nats.MsgMetadata
}

// pullLimits bound one pull request.
type pullLimits struct {
	messages, bytes int
	expires         time.Duration
}

// puller reads a pull consumer, and fails rather than miss a delivery. It asks for more only
// while its user is in next, so a user that blocks holds one batch and one pull's worth at most.
//
// The jetstream package is no use here: it takes some stored messages for status reports.
type puller struct {
	*mailbox
	subject string
	limits  pullLimits
	// sequence is the consumer sequence of the last delivery.
	sequence uint64
	// asked is the size of the open pull; due and dueBytes are what it may still bring.
	asked, due, dueBytes int
	// oversize means that the next message exceeds limits.bytes and has to be pulled alone.
	oversize bool
	pulled   time.Time
}

// openPuller expects the consumer's next delivery to follow sequence.
func (c *client) openPuller(consumer *jetstream.ConsumerInfo, sequence uint64, limits pullLimits) (*puller, error) {
	const statusReports = 16
	if most := consumer.Config.MaxRequestBatch; most > 0 {
		limits.messages = min(limits.messages, most)
	}
	box, err := c.openMailbox(limits.messages + statusReports)
	if err != nil {
		return nil, err
	}
	subject := c.api + "CONSUMER.MSG.NEXT." + consumer.Stream + "." + consumer.Name
	return &puller{mailbox: box, subject: subject, limits: limits, sequence: sequence, pulled: time.Now()}, nil
}

// next waits for a delivery, appends all that are at hand to batch, and asks for the ones after.
func (p *puller) next(ctx context.Context, batch []delivery) ([]delivery, error) {
	batch, err := p.collect(ctx, batch, p.limits.messages)
	if err != nil {
		return nil, err
	}
	return batch, p.pull(p.limits.messages)
}

// collect is next without asking ahead. A pull that it makes is for at most n messages.
func (p *puller) collect(ctx context.Context, batch []delivery, n int) ([]delivery, error) {
	for had := len(batch); len(batch) == had || p.due > 0; {
		wait := p.heartbeat() + patience/2
		if len(batch) > had {
			if wait = linger; batch[len(batch)-1].NumPending == 0 && len(p.replies) == 0 {
				break
			}
		}
		if err := p.pull(n); err != nil {
			return nil, err
		}
		msg, err := p.receive(ctx, wait)
		if len(batch) > had && errors.Is(err, errSilent) {
			break
		}
		if err != nil {
			return nil, err
		}
		if batch, err = p.accept(batch, msg); err != nil {
			return nil, err
		}
	}
	if len(p.down) > 0 {
		return nil, errDisconnected
	}
	return batch, ctx.Err()
}

func (p *puller) heartbeat() time.Duration { return p.limits.expires / 3 }

// pull opens a pull request unless one is open.
func (p *puller) pull(n int) error {
	if p.due > 0 {
		return nil
	}
	p.asked, p.dueBytes = min(n, p.limits.messages), p.limits.bytes
	if p.oversize {
		p.asked, p.dueBytes, p.oversize = 1, 0, false
	}
	p.due, p.pulled = p.asked, time.Now()
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d,"idle_heartbeat":%d}`,
		p.asked, p.dueBytes, p.limits.expires, p.heartbeat())
	return p.conn.PublishRequest(p.subject, p.prefix+"pull", request)
}

func (p *puller) accept(batch []delivery, msg *nats.Msg) ([]delivery, error) {
	if msg.Reply == "" {
		return batch, p.report(msg)
	}
	meta, err := msg.Metadata()
	if err != nil {
		return nil, fmt.Errorf("read a delivery's position: %w", err)
	}
	if meta.Sequence.Consumer != p.sequence+1 {
		return nil, p.gap(meta.Sequence.Consumer)
	}
	p.sequence++
	p.due--
	// A pull whose bytes are used up exactly ends without a report.
	if p.dueBytes -= msg.Size(); p.dueBytes == 0 {
		p.due = 0
	}
	return append(batch, delivery{msg, meta}), nil
}

func (p *puller) gap(sequence uint64) error {
	return fmt.Errorf("consumer went from delivery %d to %d: one was lost, or someone else reads it", p.sequence, sequence)
}

func (p *puller) report(msg *nats.Msg) error {
	code, text := status(msg), msg.Header.Get("Description")
	tooLarge := code == statusConflict && strings.EqualFold(text, "Message Size Exceeds MaxBytes")
	switch {
	case code == statusHeartbeat:
		if last, err := strconv.ParseUint(msg.Header.Get("Nats-Last-Consumer"), 10, 64); err == nil && last != p.sequence {
			return p.gap(last)
		}
	case code == statusConflict && strings.EqualFold(text, "Batch Completed"):
	case code == statusExpired || tooLarge:
		// In a cluster this can overtake the pull's deliveries, so only the unsent rest is written off.
		unsent, err := strconv.Atoi(msg.Header.Get("Nats-Pending-Messages"))
		if err != nil {
			unsent = p.due
		}
		p.due -= unsent
		p.oversize = tooLarge && unsent == p.asked
	case code == statusNoResponders:
		return errors.New("consumer is gone or has no leader")
	default:
		return fmt.Errorf("pull ended: %s %s", code, text)
	}
	return nil
}
