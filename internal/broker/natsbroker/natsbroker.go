// Package natsbroker is the broker adapter for NATS JetStream.
package natsbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
)

const (
	// recordOverhead covers base64 on the largest envelope, its header, and those that the server adds.
	recordOverhead = 16 << 10
	minPayload     = 64 << 10
	maxPayload     = 8 << 20
)

// Config describes one pool.
type Config struct {
	Server
	// Stream is the source, and Subjects are the filters on it, if any.
	Stream   string
	Subjects []string
	// DelaySubject is weir.<pool>.delay if empty.
	DelaySubject string

	Pool   string
	Shards int
	// StartLatest makes a new pool skip the messages it finds waiting.
	StartLatest bool
	LeaseTTL    time.Duration
	// SinkSubject is where a NATS sink publishes, if there is one. It may hold {tenant}.
	SinkSubject string
	// ReceiptSubject is the same for receipts.
	ReceiptSubject string
	Log            *slog.Logger
}

// Broker implements broker.Broker.
type Broker struct {
	*client
	outputs []output
	// payload is max_payload as of the last check.
	payload atomic.Int64
	source  *source
	inbox   *inbox
	delay   *delayLog
}

var _ broker.Broker = (*Broker)(nil)

// Open connects, and creates or checks the pool's consumer and streams.
func Open(ctx context.Context, cfg Config) (*Broker, error) {
	b, err := newBroker(cfg)
	if err != nil {
		return nil, err
	}
	earlier := b.conn.LastError()
	if err := b.prepare(ctx, cfg.StartLatest); err != nil {
		defer b.Close()
		// A forbidden request gets no answer; the reason comes separately.
		if last := b.conn.LastError(); errors.Is(last, nats.ErrPermissionViolation) && !errors.Is(last, earlier) {
			return nil, mistake("the NATS user needs another permission: %w", last)
		}
		return nil, err
	}
	return b, nil
}

// newBroker connects, and sends nothing.
func newBroker(cfg Config) (*Broker, error) {
	log := cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	name := "weir-" + cfg.Pool
	js, release, err := Connect(cfg.Server, name, log)
	if err != nil {
		return nil, err
	}
	c := &client{conn: js.Conn(), js: js, release: release, api: apiPrefix(cfg.Domain), log: log, spare: make(chan *mailbox, maxSpare)}
	b := &Broker{client: c, outputs: cfg.outputs()}
	b.inbox = &inbox{&logStream{client: c, name: name + "-inbox", prefix: "weir." + cfg.Pool + ".inbox.", variable: "WEIR_POOL"}}
	b.delay = newDelayLog(cfg.Shards, &logStream{
		client: c, name: name + "-delay", variable: "WEIR_DELAY_SUBJECT",
		prefix: cmp.Or(cfg.DelaySubject, "weir."+cfg.Pool+".delay") + ".",
	})
	b.source = &source{
		durable: &durable{client: c, stream: cfg.Stream, name: name, filters: normalFilters(cfg.Subjects), inbox: b.inbox.name},
		expires: min(max(cfg.LeaseTTL/4, 500*time.Millisecond), 5*time.Second),
	}
	return b, nil
}

func (b *Broker) checkServer() error {
	switch {
	case !b.conn.IsConnected():
		return errDisconnected
	case !b.serverIs(11):
		return mistake("the server at WEIR_NATS_URL has version %s: upgrade it to 2.11 or later", b.conn.ConnectedServerVersion())
	}
	return nil
}

// checkPayload needs an answered request before it: the server tells an account's own
// max_payload only after the connection has been made.
func (b *Broker) checkPayload() error {
	payload := min(b.conn.MaxPayload(), maxPayload)
	if payload < minPayload {
		return mistake("the server or account of WEIR_NATS_URL has a max_payload of %d: raise it to %d or more", payload, minPayload)
	}
	b.payload.Store(payload)
	return nil
}

func (b *Broker) prepare(ctx context.Context, latest bool) error {
	if err := b.checkServer(); err != nil {
		return err
	}
	stream, err := b.sourceInfo(ctx)
	if err != nil {
		return err
	}
	if err := cmp.Or(b.checkPayload(), b.checkUpstream(ctx, stream.Config)); err != nil {
		return err
	}
	fresh, err := b.isNew(ctx)
	if err == nil && fresh {
		err = b.create(ctx, stream, latest)
	}
	if err != nil {
		return err
	}
	_, err = b.ensure(ctx, stream)
	return err
}

// isNew reports whether the pool has no consumer, and no sign of having had one. A worker makes or
// marks the delay log only after the consumer.
func (b *Broker) isNew(ctx context.Context) (bool, error) {
	for _, own := range []*logStream{b.delay.logStream, b.inbox.logStream} {
		switch info, err := b.streamInfo(ctx, own.name); {
		case errors.Is(err, jetstream.ErrStreamNotFound):
		case err != nil, info.State.LastSeq > 0, own == b.delay.logStream && !unused(info):
			return false, err
		}
	}
	if _, err := b.source.info(ctx); !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return false, err
	}
	return true, nil
}

// create makes a new pool's inbox and consumer. Of workers that start together, the one whose
// inbox is stored first decides where the pool starts. If an operator made the inbox, the first consumer does.
func (b *Broker) create(ctx context.Context, stream *jetstream.StreamInfo, latest bool) error {
	config, first := b.inbox.config(stream.Config.Replicas), uint64(0)
	if latest {
		if stream.Config.Retention == jetstream.WorkQueuePolicy {
			return b.cannotSkip()
		}
		first = stream.State.LastSeq + 1
		maps.Copy(config.Metadata, start{Partition: b.source.partition(created(stream)), Sequence: first}.metadata())
	}
	inbox, err := b.inbox.create(ctx, config)
	if err != nil {
		return err
	}
	if !unused(inbox) {
		first = 0
	}
	info, err := b.source.resume(ctx, stream, first)
	if err != nil {
		return err
	}
	b.log.Info("created the pool's consumer", "consumer", info.Name, "stream", info.Stream,
		"waiting", info.NumPending, "in_stream", stream.State.Msgs, "start_latest", latest)
	return nil
}

func (b *Broker) cannotSkip() error {
	return mistake("stream %s is a work queue, whose messages cannot be skipped: set WEIR_START=earliest", b.source.stream)
}

// sourceInfo looks up the user's stream and refuses one that the pool cannot read safely.
func (b *Broker) sourceInfo(ctx context.Context) (*jetstream.StreamInfo, error) {
	stream, err := b.streamInfo(ctx, b.source.stream)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound), errors.Is(err, jetstream.ErrInvalidStreamName), errors.Is(err, jetstream.ErrStreamNameRequired):
		return nil, mistake("there is no stream %q: create it, or correct WEIR_NATS_STREAM", b.source.stream)
	case errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return nil, mistake("enable JetStream for the server and account of WEIR_NATS_URL: %w", err)
	case errors.Is(err, nats.ErrNoResponders):
		return nil, fmt.Errorf("JetStream is down or not enabled, or WEIR_NATS_DOMAIN is wrong: %w", err)
	case err != nil:
		return nil, err
	case stream.Config.ConsumerLimits.InactiveThreshold > 0:
		return nil, mistake("stream %s of WEIR_NATS_STREAM deletes idle consumers, and with them the pool's place: "+
			"remove its consumer_limits.inactive_threshold", b.source.stream)
	}
	return stream, b.checkSubjects(stream.Config)
}

func (b *Broker) ensure(ctx context.Context, stream *jetstream.StreamInfo) (*jetstream.ConsumerInfo, error) {
	consumer, err := b.source.ensure(ctx, stream)
	if err != nil {
		return nil, err
	}
	replicas, payload := stream.Config.Replicas, int(b.payload.Load())
	inbox, err := b.inbox.ensure(ctx, replicas, payload)
	if err != nil {
		return nil, err
	}
	b.inbox.annotate(ctx, inbox, b.source.inboxNotes(stream, inbox, consumer))
	delay, err := b.delay.ensure(ctx, replicas, payload)
	if err != nil {
		return nil, err
	}
	b.delay.annotate(ctx, delay, nil)
	return consumer, nil
}

func (b *Broker) Source() broker.Source  { return b.source }
func (b *Broker) Inbox() broker.Inbox    { return b.inbox }
func (b *Broker) Delay() broker.DelayLog { return b.delay }
func (b *Broker) MaxRecord() int         { return int(b.payload.Load()) - recordOverhead }

// Close leaves no subscription on a caller's own connection.
func (b *Broker) Close() {
	b.closeSpare()
	b.release()
}

func (b *Broker) Check(ctx context.Context) error {
	if !b.conn.IsConnected() {
		return errDisconnected
	}
	stream, err := b.sourceInfo(ctx)
	if err != nil {
		return err
	}
	if err := b.checkPayload(); err != nil {
		return err
	}
	info, err := b.ensure(ctx, stream)
	if err == nil && info.Paused {
		return fmt.Errorf("consumer %s is paused: resume it with `nats consumer resume`", info.Name)
	}
	return err
}

func (b *Broker) Delete(ctx context.Context) error {
	return errors.Join(b.source.remove(ctx), b.inbox.remove(ctx), b.delay.remove(ctx))
}
