package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/wait"
)

const (
	commitEvery = 250 * time.Millisecond
	watchEvery  = time.Second
	commitTask  = "committing offsets"
)

var errTopicsChanged = errors.New("the source's topics or partitions changed")

// generation reads a member's partitions from one rebalance to the next.
type generation struct {
	*member
	assignment
	intakes []*intake
	// stored are the offsets that the coordinator is known to have.
	stored offsets
}

// begin joins the group and finds where each assigned partition goes on.
func (m *member) begin(ctx context.Context) (*generation, error) {
	a, err := m.join(ctx)
	if err != nil {
		return nil, err
	}
	g := &generation{member: m, assignment: a}
	mine := layout{}
	for _, p := range a.partitions {
		if _, ok := a.layout[p.topic].leaders[p.index]; !ok {
			return nil, fmt.Errorf("assigned %q: %w", p, kafka.UnknownTopicOrPartition)
		}
		mine[p.topic] = a.layout[p.topic]
	}
	if g.stored, err = m.group.committed(ctx, mine); err != nil {
		return nil, err
	}
	for _, p := range a.partitions {
		offset, ok := g.stored[p]
		g.intakes = append(g.intakes, newIntake(p, a.layout, offset, ok))
	}
	m.log.Info("joined the consumer group", "group", m.group.name, "generation", m.seat.generation, "partitions", len(a.partitions))
	return g, nil
}

// run returns why the generation ended, once every handler has returned and its offset is committed.
func (g *generation) run(ctx context.Context, handle broker.Handler) error {
	tasks, running := errgroup.WithContext(ctx)
	f := newFetcher(g.source, g.intakes)
	decoders := make(chan struct{}, maxDecoders)
	tasks.Go(func() error { return g.keepSeat(running) })
	tasks.Go(func() error { return g.watch(running) })
	tasks.Go(func() error { return g.keepCommitting(running) })
	tasks.Go(func() error { return f.run(running) })
	for _, in := range g.intakes {
		tasks.Go(func() error { return in.run(running, handle, decoders, f.handled) })
	}
	err := tasks.Wait()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if _, err := retry(last, movedOn, func() (struct{}, error) { return struct{}{}, g.commit(last) }); err != nil {
		g.log.Info("the last commit failed; the latest messages will be read again", "error", err)
	}
	g.stalls.note(commitTask, nil)
	for _, in := range g.intakes {
		g.stalls.note(in.task, nil)
	}
	return err
}

func (g *generation) keepCommitting(ctx context.Context) error {
	for wait.For(ctx, commitEvery) {
		err := g.commit(ctx)
		if unseated(err) {
			return err
		}
		g.stalls.note(commitTask, err)
	}
	return ctx.Err()
}

func (g *generation) commit(ctx context.Context) error {
	changed := offsets{}
	for _, in := range g.intakes {
		next := in.acknowledged.Load()
		if stored, ok := g.stored[in.partition]; next >= 0 && (!ok || next != stored) {
			changed[in.partition] = next
		}
	}
	if len(changed) == 0 {
		return nil
	}
	if err := g.group.commit(ctx, g.seat, g.layout, changed); err != nil {
		return err
	}
	maps.Copy(g.stored, changed)
	return nil
}

// watch ends the generation when a topic comes, goes, grows or is recreated.
func (g *generation) watch(ctx context.Context) error {
	same := func(a, b topicInfo) bool { return a.id == b.id && len(a.leaders) == len(b.leaders) }
	for wait.For(ctx, watchEvery) {
		// Heartbeats, fetches and Check report a cluster that does not answer.
		if now, err := g.cluster.describeOnce(ctx, g.watched); err == nil && !maps.EqualFunc(now, g.layout, same) {
			return errTopicsChanged
		}
	}
	return ctx.Err()
}
