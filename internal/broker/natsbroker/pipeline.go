package natsbroker

import (
	"context"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
)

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
	box, err := c.borrowMailbox(min(p.requests, p.window) + p.extraReplies)
	if err != nil {
		return err
	}
	if err := p.runIn(ctx, box); err != nil {
		box.close()
		return err
	}
	box.used += p.requests
	c.returnMailbox(box)
	return nil
}

func (p pipeline) runIn(ctx context.Context, box *mailbox) error {
	for sent, answered := 0, 0; answered < p.requests; {
		if err := ctx.Err(); err != nil {
			return err
		}
		for ; sent < p.requests && sent-answered < p.window; sent++ {
			msg := p.request(sent)
			msg.Reply = box.prefix + strconv.Itoa(box.used+sent)
			if err := box.conn.PublishMsg(msg); err != nil {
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
	switch i -= box.used; {
	case err != nil || i >= sent:
		return false, fmt.Errorf("reply on unknown subject %q", msg.Subject)
	case i < 0: // a second answer to a request of an earlier pipeline
		return false, nil
	}
	return p.reply(i, msg)
}
