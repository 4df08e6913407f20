package sinks

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// The server stages each atomic batch in a store of its own, which only pays for a long one.
	atomicMinMessages = 64
	// By default the server takes 1,000 messages in a batch, and 50 open batches on a stream from all clients.
	atomicMaxMessages = 1000
	atomicMaxOpen     = 8
	atomicMaxBytes    = 4 << 20
)

// tryAtomic stores all of run or none. If it returns false and no error, nothing was stored
// and the caller is to publish singly, which also finds the message at fault, if any.
func (n *natsSink) tryAtomic(ctx context.Context, to string, run []Message) (stored bool, err error) {
	if len(run) < atomicMinMessages {
		return false, nil
	}
	defer n.openBatches.Add(-1)
	if n.openBatches.Add(1) > atomicMaxOpen {
		return false, nil
	}
	conn := n.js.Conn()
	msgs, fit := atomicBatch(to, run, conn.MaxPayload())
	if !fit {
		return false, nil
	}
	if err := connected(conn); err != nil {
		return false, err
	}
	// An empty answer to the first message means that the server has opened the batch.
	opened, err := conn.RequestMsgWithContext(ctx, msgs[0])
	if err != nil || len(opened.Data) > 0 {
		return false, err
	}
	for _, msg := range msgs[1 : len(msgs)-1] {
		if err := conn.PublishMsg(msg); err != nil {
			return false, err
		}
	}
	committed, err := conn.RequestMsgWithContext(ctx, msgs[len(msgs)-1])
	if err != nil {
		return false, err
	}
	var ack struct {
		Error *jetstream.APIError `json:"error"`
		Count int                 `json:"count"`
	}
	if err := json.Unmarshal(committed.Data, &ack); err != nil {
		return false, jetstream.ErrInvalidJSAck
	}
	return ack.Error == nil && ack.Count == len(run), nil
}

// atomicBatch returns run as one batch, unless a message would exceed maxPayload and leave the batch open.
func atomicBatch(to string, run []Message, maxPayload int64) (msgs []*nats.Msg, fit bool) {
	id := rand.Text()
	msgs = make([]*nats.Msg, len(run))
	for i := range run {
		header := fullNATSHeader(&run[i])
		header.Set("Nats-Batch-Id", id)
		header.Set("Nats-Batch-Sequence", strconv.Itoa(i+1))
		if i == len(run)-1 {
			header.Set("Nats-Batch-Commit", "1")
		}
		msgs[i] = &nats.Msg{Subject: to, Header: header, Data: run[i].Body}
		if int64(msgs[i].Size()) > maxPayload {
			return nil, false
		}
	}
	return msgs, true
}
