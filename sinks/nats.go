package sinks

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/subject"
)

// maxSubjectBytes leaves room in the server's 4,096-byte control line, past which it closes the connection.
const maxSubjectBytes = 3072

// JetStream's error codes that nats.go does not name.
const (
	natsMessageTooLarge jetstream.ErrorCode = 10054
	natsStoreFailed     jetstream.ErrorCode = 10077
	natsHeadersTooLarge jetstream.ErrorCode = 10097
)

var literalSubject = regexp.MustCompile(`^[^.*>{}\s\x00]+(\.[^.*>{}\s\x00]+)*$`)

type natsSink struct {
	js      jetstream.JetStream
	subject template
	streams streamLookup
	// openBatches counts the atomic batches in flight.
	openBatches atomic.Int32
	relay       relay
}

var _ delivery.MixedSink = (*natsSink)(nil)

// NewNATS returns a sink that publishes to subject, in which {tenant} is filled in. A message is
// delivered when a stream acknowledges it.
//
// The sink publishes nothing while the connection is down. Give the connection no reconnect buffer
// (nats.ReconnectBufSize(-1)), or a message sent just as it breaks can go out long after its turn.
//
// The sink is an io.Closer. Closing it ends its one subscription, and leaves the connection open.
func NewNATS(js jetstream.JetStream, subject string) (BatchSink, error) {
	if js == nil {
		return nil, errors.New("NATS sink: no JetStream client")
	}
	t := parseTemplate(subject)
	if sample := t.fill("t"); len(sample) > maxSubjectBytes || !literalSubject.MatchString(sample) {
		return nil, fmt.Errorf("NATS sink: subject %.100q must be up to %d bytes of tokens joined by dots, "+
			"with no space, wildcard or placeholder but {tenant}", subject, maxSubjectBytes)
	}
	conn := js.Conn()
	return &natsSink{js: js, subject: t, relay: relay{conn: conn, prefix: conn.NewInbox() + ".", waiting: map[uint64]*chain{}}}, nil
}

// Close ends the subscription for acknowledgements.
func (n *natsSink) Close() error { return n.relay.unsubscribe() }

// Send publishes m.
func (n *natsSink) Send(ctx context.Context, m Message) error { return sendOne(ctx, n, m) }

// SendBatch publishes batch in order: linked or in atomic batches where the stream allows, else with
// one publish in flight, since after a failed asynchronous publish the later ones are still stored.
func (n *natsSink) SendBatch(ctx context.Context, batch []Message) (int, error) {
	if len(batch) == 0 {
		return 0, nil
	}
	to, err := n.subjectOf(batch[0].Tenant)
	if err != nil {
		return noteUnsent(ctx, 0, err)
	}
	reconnects := n.js.Conn().Stats().Reconnects
	sent := 0
	for sent < len(batch) {
		count, err := n.sendRun(ctx, to, leadingRun(batch[sent:], atomicMaxBytes))
		if sent += count; err != nil {
			return noteUnsent(ctx, sent, n.outcome(err, to, reconnects))
		}
	}
	return sent, nil
}

// SendMixed implements delivery.MixedSink.
func (n *natsSink) SendMixed(ctx context.Context, messages []Message, ended func(int, error)) {
	fail := func(i int, err error) {
		_, err = noteUnsent(ctx, 0, err)
		ended(i, err)
	}
	chains := make([]chain, 0, len(messages))
	for i := range messages {
		if to, err := n.subjectOf(messages[i].Tenant); err != nil {
			fail(i, err)
		} else {
			chains = append(chains, chain{to: to, run: messages[i : i+1], place: i})
		}
	}
	reconnects := n.js.Conn().Stats().Reconnects
	n.relay.publish(ctx, chains, func(c *chain) {
		if c.err != nil {
			fail(c.place, n.outcome(c.err, c.to, reconnects))
		} else {
			ended(c.place, nil)
		}
	})
}

func (n *natsSink) subjectOf(tenant string) (string, error) {
	to := n.subject.fill(subject.Token(tenant))
	if len(to) > maxSubjectBytes {
		return "", rejected(unsentError{fmt.Errorf("the tenant's name makes the subject longer than %d bytes", maxSubjectBytes)})
	}
	return to, nil
}

// sendRun publishes a start of run, and returns its length.
func (n *natsSink) sendRun(ctx context.Context, to string, run []Message) (int, error) {
	run = run[:min(len(run), atomicMaxMessages)]
	var can streamAbilities
	if len(run) > 1 {
		can = n.abilities(ctx)
	}
	can.link = can.link && !slices.ContainsFunc(run, func(m Message) bool { return m.ID == "" })
	if can.atomic && !can.link {
		switch stored, err := n.tryAtomic(ctx, to, run); {
		case err != nil:
			return 0, err
		case stored:
			return len(run), nil
		}
	}
	only := []chain{{to: to, run: run, can: can}}
	n.relay.publish(ctx, only, func(*chain) {})
	return only[0].stored, only[0].err
}

// outcome sorts a failed publish. reconnects is the connection's count from before it.
func (n *natsSink) outcome(err error, to string, reconnects uint64) error {
	conn := n.js.Conn()
	switch err = fmt.Errorf("publish to %s: %w", to, err); {
	case isTooLargeForNATS(err):
		return rejected(err)
	case errors.Is(err, jetstream.ErrNoStreamResponse), errors.Is(err, nats.ErrNoResponders):
		return busy(fmt.Errorf("%w: no stream takes this subject, or it has no leader", err))
	case !conn.IsConnected() || conn.Stats().Reconnects != reconnects:
		return busy(fmt.Errorf("disconnected from NATS: %w", err))
	case isTimeout(err):
		return err
	}
	return busy(err)
}

func isTooLargeForNATS(err error) bool {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return refusal.ErrorCode == natsMessageTooLarge || refusal.ErrorCode == natsHeadersTooLarge ||
			refusal.ErrorCode == natsStoreFailed && strings.Contains(refusal.Description, "too large")
	}
	return errors.Is(err, nats.ErrMaxPayload)
}
