package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// ackWait is short because a server that cannot reset a consumer makes each new intake wait it out.
	ackWait       = 2 * time.Second
	maxAckPending = 20000
	// keyAckLimit, in the consumer's metadata, is a lower max_ack_pending that the server insisted on.
	keyAckLimit = "weir.max_ack_pending"
)

// durable looks after the pool's consumer on the user's stream.
type durable struct {
	*client
	stream, name string
	filters      []string
	// inbox is the stream whose metadata holds the pool's start.
	inbox string
	// handled is a start before which this process knows every message to be handled.
	handled atomic.Pointer[start]
}

func (d *durable) info(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	consumer, err := d.js.Consumer(ctx, d.stream, d.name)
	if errors.Is(err, jetstream.ErrNotPullConsumer) {
		return nil, d.unfit("is a push consumer")
	}
	if err != nil {
		return nil, fmt.Errorf("look up consumer %s: %w", d.name, err)
	}
	return consumer.CachedInfo(), nil
}

func (d *durable) unfit(why string) error {
	return mistake("consumer %s on stream %s %s: delete it, or choose another WEIR_POOL", d.name, d.stream, why)
}

// ensure returns a consumer that is fit to read, with the source's identity in its metadata,
// after repairing or recreating it if need be.
func (d *durable) ensure(ctx context.Context, stream *jetstream.StreamInfo) (*jetstream.ConsumerInfo, error) {
	info, err := d.info(ctx)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		if info, err = d.resume(ctx, stream, 0); err == nil {
			d.log.Error("the pool's consumer was deleted, and has been recreated; messages read twice are dropped",
				"consumer", d.name, "stream", d.stream, "retention", stream.Config.Retention.String(), "waiting", info.NumPending)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := d.check(info); err != nil {
		return nil, err
	}
	return d.repair(ctx, stream, info)
}

// resume creates the consumer at the latest place that is known to skip nothing, but not before sequence least.
func (d *durable) resume(ctx context.Context, stream *jetstream.StreamInfo, least uint64) (*jetstream.ConsumerInfo, error) {
	identity, err := d.identify(ctx, stream, nil)
	if err != nil {
		return nil, err
	}
	sequence, err := d.startSequence(ctx, d.partition(identity))
	if err != nil {
		return nil, err
	}
	config := d.config(stream, identity)
	if sequence = max(sequence, least); sequence > 1 && sequence <= stream.State.LastSeq+1 && stream.Config.Retention != jetstream.WorkQueuePolicy {
		config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, sequence
	}
	info, err := d.create(ctx, config)
	if err != nil {
		// Another worker may have been quicker.
		if theirs, lookupErr := d.info(ctx); lookupErr == nil {
			return theirs, nil
		}
	}
	return info, err
}

func (d *durable) config(stream *jetstream.StreamInfo, identity int64) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable: d.name, Description: "Weir's intake", AckPolicy: jetstream.AckAllPolicy,
		AckWait: ackWait, MaxDeliver: -1, MaxAckPending: ackPendingFor(stream, nil),
		Metadata: map[string]string{keyIdentity: strconv.FormatInt(identity, 10)},
	}
	if len(d.filters) == 1 {
		config.FilterSubject = d.filters[0]
	} else {
		config.FilterSubjects = d.filters
	}
	if stream.Config.Retention == jetstream.WorkQueuePolicy {
		config.AckPolicy = jetstream.AckExplicitPolicy
	}
	return config
}

// ackPendingFor returns the max_ack_pending to ask for, given the consumer's metadata.
func ackPendingFor(stream *jetstream.StreamInfo, metadata map[string]string) int {
	want := maxAckPending
	for _, most := range []int{stream.Config.ConsumerLimits.MaxAckPending, int(number(metadata, keyAckLimit))} {
		if most > 0 {
			want = min(want, most)
		}
	}
	return want
}

type consumerWriter func(ctx context.Context, stream string, config jetstream.ConsumerConfig) (jetstream.Consumer, error)

// write creates or updates the consumer, with as much of its max_ack_pending as the server and the
// account allow. A client learns the server's limit only from a refusal.
func (d *durable) write(ctx context.Context, send consumerWriter, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		consumer, err := send(ctx, d.stream, config)
		refusal, ok := errors.AsType[*jetstream.APIError](err)
		if !ok || refusal.ErrorCode != errCodeAckPendingExcess {
			return consumer, err
		}
		lastWord := refusal.Description[strings.LastIndexByte(refusal.Description, ' ')+1:]
		most, _ := strconv.Atoi(lastWord)
		if most <= 0 || most >= config.MaxAckPending {
			return nil, err
		}
		config.MaxAckPending, config.Metadata = most, merged(config.Metadata, map[string]string{keyAckLimit: lastWord})
	}
}

func (d *durable) create(ctx context.Context, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	consumer, err := d.write(ctx, d.js.CreateConsumer, config)
	if refused(err) {
		return nil, mistake("stream %s refuses consumer %s: check WEIR_NATS_SUBJECTS and the stream's other consumers: %w", d.stream, d.name, err)
	}
	if err != nil {
		return nil, fmt.Errorf("create consumer %s: %w", d.name, err)
	}
	return consumer.CachedInfo(), nil
}

func (d *durable) remove(ctx context.Context) error {
	d.handled.Store(nil)
	err := d.js.DeleteConsumer(ctx, d.stream, d.name)
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("delete consumer %s: %w", d.name, err)
	}
	return nil
}

// check refuses what cannot be changed, or should not be without an operator.
func (d *durable) check(info *jetstream.ConsumerInfo) error {
	c := info.Config
	filters := normalFilters(append(slices.Clone(c.FilterSubjects), c.FilterSubject))
	switch {
	case c.AckPolicy != jetstream.AckAllPolicy && c.AckPolicy != jetstream.AckExplicitPolicy:
		return d.unfit("has ack policy " + c.AckPolicy.String() + ", which loses messages in a crash")
	case c.DeliverPolicy == jetstream.DeliverLastPerSubjectPolicy:
		return d.unfit("delivers only the last message per subject")
	case c.ReplayPolicy != jetstream.ReplayInstantPolicy:
		return d.unfit("replays at the original pace")
	case len(c.PriorityGroups) > 0:
		return d.unfit("has priority groups")
	case !slices.Equal(filters, d.filters):
		return mistake("consumer %s on stream %s has the filters %q, but WEIR_NATS_SUBJECTS says %q: "+
			"change the variable, or the consumer with `nats consumer edit`", d.name, d.stream, filters, d.filters)
	}
	return nil
}

// repairable names the settings that would lose or stall messages, and that can be changed.
func repairable(stream *jetstream.StreamInfo, c jetstream.ConsumerConfig) []string {
	return faults{
		{"max_deliver", c.MaxDeliver > 0},
		{"backoff", len(c.BackOff) > 0},
		{"ack_wait", c.AckWait != ackWait},
		{"max_ack_pending", c.MaxAckPending > 0 && c.MaxAckPending < ackPendingFor(stream, c.Metadata)},
		{"inactive_threshold", c.InactiveThreshold > 0},
		{"headers_only", c.HeadersOnly},
		{"max_expires", c.MaxRequestExpires > 0},
		{"max_bytes", c.MaxRequestMaxBytes > 0},
	}.found()
}

// repair also gives the source's identity to a consumer that lacks it.
func (d *durable) repair(ctx context.Context, stream *jetstream.StreamInfo, info *jetstream.ConsumerInfo) (*jetstream.ConsumerInfo, error) {
	identity, err := d.identify(ctx, stream, info)
	if err != nil {
		return nil, err
	}
	c, want := info.Config, d.config(stream, identity)
	wrong := repairable(stream, c)
	if len(wrong) == 0 && number(c.Metadata, keyIdentity) == identity {
		return info, nil
	}
	c.Metadata = merged(c.Metadata, want.Metadata)
	if len(wrong) > 0 {
		c.MaxDeliver, c.BackOff, c.AckWait, c.MaxAckPending = want.MaxDeliver, nil, want.AckWait, want.MaxAckPending
		c.InactiveThreshold, c.HeadersOnly, c.MaxRequestExpires, c.MaxRequestMaxBytes = 0, false, 0, 0
	}
	consumer, err := d.write(ctx, d.js.UpdateConsumer, c)
	switch {
	case len(wrong) == 0 && refused(err):
		// The consumer is fit to read as it is, and the next check tries again.
		info.Config = c
		return info, nil
	case refused(err):
		return nil, d.unfit(fmt.Sprintf("has unsafe settings %v that cannot be changed (%v)", wrong, err))
	case err != nil:
		return nil, fmt.Errorf("repair %v of consumer %s: %w", wrong, d.name, err)
	case len(wrong) > 0:
		d.log.Warn("repaired consumer settings that would lose or stall messages", "consumer", d.name, "settings", wrong)
	}
	return consumer.CachedInfo(), nil
}

// faults are settings, each with whether it is wrong.
type faults []struct {
	name  string
	wrong bool
}

func (all faults) found() (names []string) {
	for _, f := range all {
		if f.wrong {
			names = append(names, f.name)
		}
	}
	return names
}
