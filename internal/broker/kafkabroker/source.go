package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/wait"
)

// source is the user's topics, read through the pool's consumer group.
type source struct {
	cluster *cluster
	group   *group
	topics  []string
	session time.Duration
	log     *slog.Logger
	stalls  stalls
	// missing holds the topics that have been warned about.
	missing sync.Map
}

func (s *source) Leased() bool { return false }

// describe returns the source topics that exist, of which there must be one.
func (s *source) describe(ctx context.Context) (layout, error) {
	found, err := s.cluster.describe(ctx, s.topics...)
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

func (s *source) extents(ctx context.Context) (layout, map[partition]extent, error) {
	topics, err := s.describe(ctx)
	if err != nil {
		return nil, nil, err
	}
	extents, err := s.cluster.extents(ctx, topics.partitions()...)
	return topics, extents, err
}

// pinStart commits a new group's first offsets. From then on a partition without an offset is
// one that appeared later, and is read from its beginning.
func (s *source) pinStart(ctx context.Context, latest bool) error {
	if isNew, err := s.group.isNew(ctx); err != nil || !isNew {
		return err
	}
	topics, extents, err := s.extents(ctx)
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
	topics, err := s.describe(ctx)
	if err != nil {
		return err
	}
	at := since.UnixMilli()
	if at <= 0 {
		at = kafka.FirstOffset
	}
	found, err := s.cluster.offsetsAt(ctx, topics.partitions(), kafka.LastOffset, at)
	if err != nil {
		return err
	}
	next := found[0]
	for p, offset := range found[1] {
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
	topics, extents, err := s.extents(ctx)
	if err != nil {
		return 0, err
	}
	committed, err := s.group.committed(ctx, topics)
	if err != nil {
		return 0, err
	}
	var lag int64
	for p, held := range extents {
		lag += max(held.end-max(committed[p], held.start), 0)
	}
	return lag, nil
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
		if err = diagnose(err); isSetup(err) || time.Since(lastWell) > 2*s.session {
			return err
		}
		s.log.Debug("rejoining the group", "cause", err)
		if g == nil {
			wait.For(ctx, retryPause)
		}
	}
}

// readError ends a Read, not just a generation.
type readError struct{ err error }

func (e *readError) Error() string { return e.err.Error() }

// stallAfter is how long reading may fail before Check says so.
const stallAfter = 5 * time.Second

// stalls holds what keeps failing in a Read that carries on for the other partitions' sake.
type stalls struct {
	mu     sync.Mutex
	byTask map[string]stall
}

type stall struct {
	since time.Time
	err   error
}

// note records the latest outcome of a task.
func (s *stalls) note(task string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		delete(s.byTask, task)
		return
	}
	if s.byTask == nil {
		s.byTask = map[string]stall{}
	}
	since := time.Now()
	if earlier, ok := s.byTask[task]; ok {
		since = earlier.since
	}
	s.byTask[task] = stall{since, err}
}

func (s *stalls) report() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for task, st := range s.byTask {
		if time.Since(st.since) > stallAfter {
			return diagnose(fmt.Errorf("%s has failed for %s: %w", task, time.Since(st.since).Round(time.Second), st.err))
		}
	}
	return nil
}
