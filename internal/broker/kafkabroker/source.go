package kafkabroker

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/wait"
)

// source is the user's topics, read through the pool's consumer group.
type source struct {
	cluster cluster
	group   *group
	topics  []string
	session time.Duration
	log     *slog.Logger
	fetcher *fetcher
	stalls  *stalls
	// missing holds the topics that have been warned about.
	missing sync.Map
}

func (s *source) Leased() bool { return false }

// describe returns the source topics that exist, of which there must be one.
func (s *source) describe(ctx context.Context, maxAge time.Duration) (layout, error) {
	found, err := s.cluster.describe(ctx, maxAge, s.topics...)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, setupError("no topic of WEIR_KAFKA_TOPICS exists (%q): create it or correct the name", s.topics)
	}
	for _, topic := range s.topics {
		if _, ok := found[topic]; ok {
			s.missing.Delete(topic)
		} else if _, warned := s.missing.LoadOrStore(topic, true); !warned {
			s.log.Warn("a topic of WEIR_KAFKA_TOPICS does not exist; it will be read once it does", "topic", topic)
		}
	}
	return found, nil
}

// pinStart commits a new group's first offsets. From then on a partition without an offset is
// one that appeared later, and is read from its beginning.
func (s *source) pinStart(ctx context.Context, latest bool) error {
	if isNew, err := s.group.isNew(ctx); err != nil || !isNew {
		return err
	}
	topics, err := s.describe(ctx, 0)
	if err != nil {
		return err
	}
	extents, err := s.cluster.extents(ctx, topics.partitions()...)
	if err != nil {
		return err
	}
	// Asking again makes these ends older than any other worker's commit, so that overwriting
	// that commit cannot skip what was published after its Open.
	if isNew, err := s.group.isNew(ctx); err != nil || !isNew {
		return err
	}
	start, waiting := offsets{}, int64(0)
	for p, held := range extents {
		start[p], waiting = held.start, waiting+held.end-held.start
		if latest {
			start[p] = held.end
		}
	}
	if err := s.group.reset(ctx, topics, start); err != nil {
		if unseated(err) {
			return nil // a worker that got there first is already reading
		}
		return err
	}
	s.log.Info("new consumer group", "group", s.group.name, "waiting", waiting, "skipped", latest)
	return nil
}

func (s *source) rewind(ctx context.Context, since time.Time) error {
	topics, err := s.describe(ctx, 0)
	if err != nil {
		return err
	}
	at := since.UnixMilli()
	if at <= 0 {
		at = kafka.FirstOffset
	}
	next, err := s.cluster.offsetsAt(ctx, layoutAge, topics.partitions(), kafka.LastOffset)
	if err != nil {
		return err
	}
	found, err := s.cluster.offsetsAt(ctx, layoutAge, topics.partitions(), at)
	if err != nil {
		return err
	}
	for p, offset := range found {
		if offset >= 0 {
			next[p] = offset
		}
	}
	if err = s.group.reset(ctx, topics, next); unseated(err) {
		return s.group.inUse(err)
	}
	return err
}

// Lag counts offsets, as Kafka's own tools do: unread markers and gaps are included.
func (s *source) Lag(ctx context.Context) (int64, error) {
	topics, err := s.describe(ctx, layoutAge)
	if err != nil {
		return 0, err
	}
	ends, err := s.cluster.offsetsAt(ctx, layoutAge, topics.partitions(), kafka.LastOffset)
	if err != nil {
		return 0, err
	}
	committed, err := s.group.committed(ctx, topics)
	if err != nil {
		return 0, err
	}
	behind := slices.DeleteFunc(topics.partitions(), func(p partition) bool { return committed[p].offset >= ends[p] })
	starts, err := s.cluster.offsetsAt(ctx, layoutAge, behind, kafka.FirstOffset)
	var lag int64
	for p, start := range starts {
		lag += max(ends[p]-max(committed[p].offset, start), 0)
	}
	return lag, err
}

// Read stays in the group through rebalances, and through outages of up to two sessions.
func (s *source) Read(ctx context.Context, handle broker.Handler) error {
	m := &member{source: s}
	defer m.leave(ctx)
	for lastWell := time.Now(); ; {
		g, err := m.begin(ctx)
		if err == nil {
			err = g.run(ctx, handle)
			lastWell = time.Now()
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if failure, ok := errors.AsType[*readError](err); ok {
			return failure.err
		}
		// One join may wait a whole session for a member that crashed.
		if err = diagnose(err); kafkawire.IsSetup(err) || time.Since(lastWell) > 2*s.session {
			return err
		}
		s.log.Debug("rejoining the group", "cause", err)
		if g == nil {
			wait.For(ctx, kafkawire.RetryPause)
		}
	}
}

// readError ends a Read, not just a generation.
type readError struct{ err error }

func (e *readError) Error() string { return e.err.Error() }
func (e *readError) Unwrap() error { return e.err }
