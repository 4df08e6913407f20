package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker/kafkawire"
)

const (
	// layoutAge is how long a change of topics or leaders can go unnoticed while no request fails.
	layoutAge = 2 * time.Second
	// watchEvery is how often those who care look at that age.
	watchEvery = 500 * time.Millisecond
)

type partition = kafkawire.Partition

// cluster makes the requests that source, inbox and delay log have in common.
type cluster struct {
	*kafkawire.Cluster
}

// layout holds the topics that exist, by name.
type layout map[string]kafkawire.Topic

func (l layout) leaderOf(p partition) kafkawire.Leader { return l[p.Topic].Leader(p.Index) }

// partitions lists every partition, in order.
func (l layout) partitions() []partition {
	var all []partition
	for _, name := range slices.Sorted(maps.Keys(l)) {
		for i := range l[name].Leaders {
			all = append(all, partition{Topic: name, Index: int32(i)})
		}
	}
	return all
}

// describe returns the topics as a broker gave them at most maxAge ago.
func (c cluster) describe(ctx context.Context, maxAge time.Duration, topics ...string) (layout, error) {
	return retry(ctx, kafkawire.Passing, func() (layout, error) { return c.describeOnce(ctx, maxAge, topics...) })
}

func (c cluster) describeOnce(ctx context.Context, maxAge time.Duration, topics ...string) (layout, error) {
	found, err := c.Describe(ctx, maxAge, topics...)
	for name, topic := range found {
		if errors.Is(topic.Err, kafka.UnknownTopicOrPartition) {
			delete(found, name)
		} else if topic.Err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, topic.Err)
		}
	}
	return found, err
}

func groupBy[K comparable, V any](values []V, key func(V) K) map[K][]V {
	groups := map[K][]V{}
	for _, v := range values {
		k := key(v)
		groups[k] = append(groups[k], v)
	}
	return groups
}

func byTopic(partitions []partition) map[string][]partition {
	return groupBy(partitions, func(p partition) string { return p.Topic })
}
