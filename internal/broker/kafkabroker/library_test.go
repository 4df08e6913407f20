package kafkabroker

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

// These are the reasons for member.go. Once a release of kafka-go fails them, its ConsumerGroup can take that place.
func TestKafkaGoConsumerGroupBreaksPromises(t *testing.T) {
	t.Parallel()
	join := func(r *rig, dialer *kafka.Dialer, topics ...string) *kafka.ConsumerGroup {
		group, err := kafka.NewConsumerGroup(kafka.ConsumerGroupConfig{
			ID: r.cfg.Group, Brokers: r.Brokers(), Topics: topics, Dialer: dialer,
			HeartbeatInterval: 50 * time.Millisecond, JoinGroupBackoff: 50 * time.Millisecond,
		})
		r.must(err)
		r.t.Cleanup(func() { _ = group.Close() })
		return group
	}
	next := func(r *rig, group *kafka.ConsumerGroup) (g *kafka.Generation) {
		brokertest.Eventually(r.t, "a generation begins", func() bool {
			g, _ = group.Next(r.t.Context()) // it fails until the cluster has a coordinator
			return g != nil
		})
		return g
	}

	// TestSourcePicksUpLaterTopicsAndPartitions holds Weir to the opposite.
	t.Run("it creates a source topic that is missing", func(t *testing.T) {
		r, typo := newRig(t, kafkatest.Start(t), 1), kafkatest.Name("typo")
		next(r, join(r, nil, r.topic, typo))
		brokertest.Eventually(t, "the topic exists", func() bool {
			topics, err := r.Admin().ListTopics(t.Context(), typo)
			return err == nil && topics.Has(typo)
		})
	})

	// A broker closes a connection whose SASL session has ended, and the library never renews one.
	t.Run("a closed connection rebalances the group", func(t *testing.T) {
		r := newRig(t, kafkatest.Start(t), 1)
		var open sync.Map
		group := join(r, &kafka.Dialer{DialFunc: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err == nil {
				open.Store(conn, true)
			}
			return conn, err
		}}, r.topic)
		first := next(r, group)
		for conn := range open.Range {
			_ = conn.(net.Conn).Close() // some are closed already
		}
		if second := next(r, group); second.ID <= first.ID {
			t.Errorf("generation %d follows %d", second.ID, first.ID)
		}
	})
}
