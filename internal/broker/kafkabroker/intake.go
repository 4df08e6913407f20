package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/wait"
)

const (
	// heldBytes stops new fetches while that much waits for handlers. So memory does not follow the number of partitions.
	heldBytes = 16 << 20
	// maxDecoders is how many partitions may hold decompressed records at once.
	maxDecoders = 32
	// messageOverhead is about what a message takes in memory beside its bytes.
	messageOverhead = 256
	// handleAgainAfter is how long a partition rests after its records could not be read or appended.
	handleAgainAfter = 500 * time.Millisecond
)

// intake hands one source partition's records to the handler, in order.
type intake struct {
	*source
	partition partition
	topicID   int64
	decoders  chan struct{}
	// done is the bookmark after the last record that was handled; nil while the group has none.
	done atomic.Pointer[bookmark]
}

// run keeps the partition through trouble that leaving the group would not mend. The other partitions go on.
func (in *intake) run(ctx context.Context, handle broker.Handler) error {
	task := fmt.Sprintf("taking in %q", in.partition)
	defer in.stalls.note(task, nil)
	for {
		start := unchecked(0)
		if done := in.done.Load(); done != nil {
			start = done.position
		}
		err := in.fetcher.follow(ctx, in.partition, in.topicID, start, func(s step) error {
			if s.jump != 0 {
				in.jumped(s)
			} else if err := in.deliver(ctx, s, handle); err != nil {
				return &readError{err} // if the generation had ended already, its cause is the one kept
			}
			in.stalls.note(task, nil)
			return nil
		})
		if _, ours := errors.AsType[*appendError](err); !ours && !errors.Is(err, errUnreadable) {
			return err
		}
		if in.stalls.note(task, err); !wait.For(ctx, handleAgainAfter) {
			return ctx.Err()
		}
	}
}

func (in *intake) era() int {
	if done := in.done.Load(); done != nil {
		return done.era
	}
	return 0
}

// origin differs for logs that use the same offsets: those of a recreated topic, and of each era.
func (in *intake) origin() string {
	name := fmt.Sprintf("%s/%x", in.partition, in.topicID)
	if era := in.era(); era > 0 {
		return fmt.Sprintf("%s/%d", name, era)
	}
	return name
}

func (in *intake) jumped(s step) {
	next, log := bookmark{s.next, in.era()}, in.log.With("partition", in.partition.String(), "offset", s.from)
	switch {
	case in.done.Load() == nil: // the group was owed nothing
	case s.jump == deleted:
		log.Error("offset out of range: Kafka deleted messages before Weir read them; raise the topic's retention",
			"start", next.offset, "lost", next.offset-s.from)
	case s.jump == pastEnd:
		log.Error("offset out of range: the partition ends before the group's offset; reading it again from its start", "start", next.offset)
	case s.jump == truncated:
		next.era++
		log.Error("the partition was truncated, as by an unclean leader election; reading on from where it was cut",
			"cut_at", next.offset, "truncated", s.from-next.offset)
	}
	in.done.Store(&next)
}

func (in *intake) deliver(ctx context.Context, s step, handle broker.Handler) error {
	var messages []message.Message
	var after position
	size, decoding, origin := 0, false, in.origin()
	flush := func() error {
		if len(messages) == 0 || ctx.Err() != nil {
			return ctx.Err()
		}
		if err := handle(ctx, messages); err != nil {
			return err
		}
		in.done.Store(&bookmark{after, in.era()})
		messages, size = nil, 0
		return nil
	}
	for _, b := range s.batches {
		if b.compressed() && !decoding {
			select {
			case in.decoders <- struct{}{}:
				decoding = true
				defer func() { <-in.decoders }()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		for r, err := range b.records(s.from) {
			if err != nil {
				return errors.Join(flush(), err)
			}
			if size+r.size > chunkBytes {
				if err := flush(); err != nil {
					return err
				}
			}
			if messages == nil {
				messages = make([]message.Message, 0, min(s.size, chunkBytes)/max(r.size, messageOverhead)+1)
			}
			messages = append(messages, message.Message{
				Origin: message.Origin{Partition: origin, Offset: r.offset, Time: r.millis * int64(time.Millisecond)},
				Topic:  in.partition.Topic, Key: r.key, Body: r.value, Headers: r.headers,
			})
			after, size = position{r.offset + 1, b.epoch}, size+max(r.size, messageOverhead)
		}
	}
	if err := flush(); err != nil {
		return err
	}
	in.done.Store(&bookmark{s.next, in.era()})
	return nil
}
