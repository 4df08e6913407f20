package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// ackWait is short because a server that cannot reset a consumer makes each new intake wait it out.
	ackWait       = 2 * time.Second
	maxAckPending = 20000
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

// ensure returns a consumer that is fit to read, after repairing or recreating it if need be.
func (d *durable) ensure(ctx context.Context, stream *jetstream.StreamInfo) (*jetstream.ConsumerInfo, error) {
	info, err := d.info(ctx)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		if info, err = d.resume(ctx, stream); err == nil {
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

// resume creates the consumer at the latest place that is known to skip nothing.
func (d *durable) resume(ctx context.Context, stream *jetstream.StreamInfo) (*jetstream.ConsumerInfo, error) {
	sequence, err := d.startSequence(ctx, stream)
	if err != nil {
		return nil, err
	}
	config := d.config(stream)
	if sequence > 1 && sequence <= stream.State.LastSeq+1 && stream.Config.Retention != jetstream.WorkQueuePolicy {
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

func (d *durable) config(stream *jetstream.StreamInfo) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable: d.name, Description: "Weir's intake", AckPolicy: jetstream.AckAllPolicy,
		AckWait: ackWait, MaxDeliver: -1, MaxAckPending: maxAckPending,
	}
	if len(d.filters) == 1 {
		config.FilterSubject = d.filters[0]
	} else {
		config.FilterSubjects = d.filters
	}
	if most := stream.Config.ConsumerLimits.MaxAckPending; most > 0 {
		config.MaxAckPending = min(maxAckPending, most)
	}
	if stream.Config.Retention == jetstream.WorkQueuePolicy {
		config.AckPolicy = jetstream.AckExplicitPolicy
	}
	return config
}

func (d *durable) create(ctx context.Context, config jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	consumer, err := d.js.CreateConsumer(ctx, d.stream, config)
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
func repairable(c, want jetstream.ConsumerConfig) []string {
	return faults{
		{"max_deliver", c.MaxDeliver > 0},
		{"backoff", len(c.BackOff) > 0},
		{"ack_wait", c.AckWait != want.AckWait},
		{"max_ack_pending", c.MaxAckPending > 0 && c.MaxAckPending < want.MaxAckPending},
		{"inactive_threshold", c.InactiveThreshold > 0},
		{"headers_only", c.HeadersOnly},
		{"max_expires", c.MaxRequestExpires > 0},
		{"max_bytes", c.MaxRequestMaxBytes > 0},
	}.found()
}

func (d *durable) repair(ctx context.Context, stream *jetstream.StreamInfo, info *jetstream.ConsumerInfo) (*jetstream.ConsumerInfo, error) {
	c, want := info.Config, d.config(stream)
	wrong := repairable(c, want)
	if len(wrong) == 0 {
		return info, nil
	}
	c.MaxDeliver, c.BackOff, c.AckWait, c.MaxAckPending = want.MaxDeliver, nil, want.AckWait, want.MaxAckPending
	c.InactiveThreshold, c.HeadersOnly, c.MaxRequestExpires, c.MaxRequestMaxBytes = 0, false, 0, 0
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	consumer, err := d.js.UpdateConsumer(ctx, d.stream, c)
	if refused(err) {
		return nil, d.unfit(fmt.Sprintf("has unsafe settings %v that cannot be changed (%v)", wrong, err))
	}
	if err != nil {
		return nil, fmt.Errorf("repair %v of consumer %s: %w", wrong, d.name, err)
	}
	d.log.Warn("repaired consumer settings that would lose or stall messages", "consumer", d.name, "settings", wrong)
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
