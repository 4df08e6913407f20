package kafkabroker

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/segmentio/kafka-go"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/wait"
)

const (
	commitEvery = 250 * time.Millisecond
	commitTask  = "committing offsets"
)

// generation reads a member's partitions from one rebalance to the next.
type generation struct {
	*member
	assignment
	intakes []*intake
	// stored is what the coordinator is known to have.
	stored bookmarks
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
		if int(p.Index) >= len(a.layout[p.Topic].Leaders) {
			return nil, fmt.Errorf("assigned %q: %w", p, kafka.UnknownTopicOrPartition)
		}
		mine[p.Topic] = a.layout[p.Topic]
	}
	if g.stored, err = m.group.committed(ctx, mine); err != nil {
		return nil, err
	}
	decoders := make(chan struct{}, maxDecoders)
	for _, p := range a.partitions {
		in := &intake{source: m.source, partition: p, topicID: a.layout[p.Topic].ID, decoders: decoders}
		if mark, ok := g.stored[p]; ok {
			in.done.Store(&mark)
		}
		g.intakes = append(g.intakes, in)
	}
	m.log.Info("joined the consumer group", "group", m.group.name, "generation", m.seat.generation, "partitions", len(a.partitions))
	return g, nil
}

// run returns why the generation ended, once every handler has returned and its offset is committed.
func (g *generation) run(ctx context.Context, handle broker.Handler) error {
	tasks, running := errgroup.WithContext(ctx)
	tasks.Go(func() error { return g.keepSeat(running) })
	tasks.Go(func() error { return g.watch(running) })
	tasks.Go(func() error { return g.keepCommitting(running) })
	for _, in := range g.intakes {
		tasks.Go(func() error { return in.run(running, handle) })
	}
	err := tasks.Wait()

	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if err := persist(last, movedOn, func() error { return g.commit(last) }); err != nil {
		g.log.Info("the last commit failed; the latest messages will be read again", "error", err)
	}
	g.stalls.note(commitTask, nil)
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
	changed := bookmarks{}
	for _, in := range g.intakes {
		done := in.done.Load()
		if stored, ok := g.stored[in.partition]; done != nil && (!ok || *done != stored) {
			changed[in.partition] = *done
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
	same := func(a, b kafkawire.Topic) bool { return a.ID == b.ID && len(a.Leaders) == len(b.Leaders) }
	for wait.For(ctx, watchEvery) {
		// Heartbeats, fetches and Check report a cluster that does not answer.
		if now, err := g.cluster.describeOnce(ctx, layoutAge, g.watched...); err == nil && !maps.EqualFunc(now, g.layout, same) {
			return errTopicsChanged
		}
	}
	return ctx.Err()
}
