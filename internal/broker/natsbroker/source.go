package natsbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/wait"
	"github.com/weir/weir/sinks"
)

const (
	// A pull is large, so that intake keeps up with a producer that makes each round trip slow.
	batchMessages = 8000
	sourceBytes   = 4 << 20

	// A stream's metadata has the API level of its server. Below schedulesLevel, a schedule is a message like any other.
	keyServerLevel, schedulesLevel = "_nats.level", 2
)

// source reads the user's stream through the pool's durable consumer.
type source struct {
	*durable
	// expires is how long a pull stays open. A frozen worker's must end before its lease does,
	// or it would take messages from the next intake.
	expires time.Duration
}

func (*source) Leased() bool { return true }

func (s *source) Lag(ctx context.Context) (int64, error) {
	info, err := s.info(ctx)
	if err != nil {
		return 0, err
	}
	return int64(info.NumPending) + int64(info.NumAckPending), nil
}

func (s *source) Read(ctx context.Context, handle broker.Handler) error {
	r, err := s.open(ctx)
	if err != nil {
		return fmt.Errorf("start reading stream %s: %w", s.stream, err)
	}
	defer r.puller.close()
	batch, err := r.unacknowledged(ctx)
	for err == nil {
		if err := r.deliver(ctx, batch, handle); err != nil {
			return err
		}
		clear(batch)
		batch, err = r.puller.next(ctx, batch[:0])
	}
	return fmt.Errorf("read stream %s: %w", s.stream, err)
}

// reading is one call of Read.
type reading struct {
	*source
	puller    *puller
	partition string
	ackAll    bool
	// schedules says that the server knows them, and keepsRead that an acknowledgement deletes nothing.
	schedules, keepsRead bool
	warnOfSchedule       sync.Once
	// owed counts the deliveries to an earlier Read that must come again before anything newer.
	owed int
	// highest is the stream sequence of the last message handed over.
	highest uint64
}

func (s *source) open(ctx context.Context) (*reading, error) {
	stream, err := s.streamInfo(ctx, s.stream)
	if err != nil {
		return nil, err
	}
	info, err := s.ensure(ctx, stream)
	if err != nil {
		return nil, err
	}
	partition := s.partition(number(info.Config.Metadata, keyIdentity))
	if info.NumAckPending > 0 {
		if info, err = s.takeBack(ctx); err != nil {
			return nil, err
		}
	}
	// Under the old name, a recreated stream's messages would be dropped as repeats.
	if now, err := s.streamInfo(ctx, s.stream); err != nil || created(now) != created(stream) {
		return nil, cmp.Or(err, errRecreated)
	}
	p, err := s.openPuller(info, info.Delivered.Consumer, pullLimits{messages: batchMessages, bytes: sourceBytes, expires: s.expires})
	return &reading{
		source: s, puller: p, partition: partition, owed: info.NumAckPending,
		ackAll:    info.Config.AckPolicy == jetstream.AckAllPolicy,
		schedules: number(stream.Config.Metadata, keyServerLevel) >= schedulesLevel, keepsRead: stream.Config.Retention == jetstream.LimitsPolicy,
	}, err
}

// takeBack makes the unacknowledged messages the next to be delivered.
func (s *source) takeBack(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	if s.serverIs(14) {
		resetCtx, cancel := context.WithTimeout(ctx, ackWait)
		defer cancel()
		reset, err := s.js.ResetConsumer(resetCtx, s.stream, s.name)
		if err == nil {
			return reset.ConsumerInfo, nil
		}
		if ctx.Err() == nil {
			s.log.Warn("could not reset the consumer, so waiting for redelivery", "consumer", s.name, "error", err)
		}
	}
	if !wait.For(ctx, ackWait+ackWait/4) {
		return nil, ctx.Err()
	}
	return s.info(ctx)
}

// unacknowledged gathers what is owed. The server redelivers in order of expiry, so nothing can
// be handed over until all of it is here and sorted.
func (r *reading) unacknowledged(ctx context.Context) ([]delivery, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	owed := make(map[uint64]delivery, r.owed)
	for len(owed) < r.owed {
		batch, err := r.puller.collect(ctx, nil, r.owed-len(owed))
		if err != nil {
			return nil, fmt.Errorf("wait for redelivery: %w", err)
		}
		for _, d := range batch {
			if d.NumDelivered == 1 {
				return nil, errors.New("a new message overtook unacknowledged ones")
			}
			owed[d.Sequence.Stream] = d
		}
	}
	return slices.SortedFunc(maps.Values(owed), byStreamSequence), nil
}

func byStreamSequence(a, b delivery) int { return cmp.Compare(a.Sequence.Stream, b.Sequence.Stream) }

// deliver hands over what is new in batch and acknowledges all of it. The rest came again
// because handle was slow or an acknowledgement was lost.
func (r *reading) deliver(ctx context.Context, batch []delivery, handle broker.Handler) error {
	messages := make([]message.Message, 0, len(batch))
	for _, d := range batch {
		if d.Sequence.Stream > r.highest {
			r.highest = d.Sequence.Stream
			if !r.isControl(d) {
				messages = append(messages, r.message(d))
			}
		}
	}
	if len(messages) > 0 {
		if err := handle(ctx, messages); err != nil {
			return err
		}
		r.handled.Store(&start{Partition: r.partition, Sequence: r.highest + 1})
	}
	if r.ackAll && len(batch) > 0 {
		batch = []delivery{slices.MaxFunc(batch, byStreamSequence)}
	}
	for _, d := range batch {
		if err := r.conn.Publish(d.Reply, nil); err != nil {
			return fmt.Errorf("acknowledge to stream %s: %w", r.stream, err)
		}
	}
	return nil
}

const scheduleFix = "leave the schedules' subjects out of WEIR_NATS_SUBJECTS, or use limits retention"

// isControl reports whether d is a record for the server and no message: the marker that it leaves for
// an emptied subject, or a schedule, whose message it stores when that is due.
func (r *reading) isControl(d delivery) bool {
	if !r.schedules || d.Header.Get("Nats-Schedule") == "" {
		return len(d.Data) == 0 && d.Header.Get("Nats-Marker-Reason") != ""
	}
	if !r.keepsRead {
		r.warnOfSchedule.Do(func() {
			r.log.Warn("reading a schedule deletes it from this stream, so its message is delivered now: "+scheduleFix,
				"stream", r.stream, "subject", d.Subject)
		})
	}
	return r.keepsRead
}

func (r *reading) message(d delivery) message.Message {
	return message.Message{
		Origin:  message.Origin{Partition: r.partition, Offset: int64(d.Sequence.Stream), Time: d.Timestamp.UnixNano()},
		Subject: d.Subject, Body: notNil(d.Data), Headers: sortedHeaders(d.Header),
	}
}

// notNil keeps an empty value from passing for a missing one, which NATS does not have.
func notNil(data []byte) []byte {
	if data == nil {
		return []byte{}
	}
	return data
}

// sortedHeaders gives the same order on every read, since the client forgets the producer's.
func sortedHeaders(header nats.Header) []sinks.Header {
	if len(header) == 0 {
		return nil
	}
	headers := make([]sinks.Header, 0, len(header))
	for name, values := range header {
		for _, value := range values {
			headers = append(headers, sinks.Header{Name: name, Value: []byte(value)})
		}
	}
	slices.SortStableFunc(headers, func(a, b sinks.Header) int { return strings.Compare(a.Name, b.Name) })
	return headers
}
