package chaos

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

// kafkaCluster is three kfake brokers, with a source that is keyed by tenant.
type kafkaCluster struct {
	*rig.KafkaBroker
	t *testing.T
}

func startKafka(t *testing.T) *kafkaCluster {
	return &kafkaCluster{rig.NewKafka(t, kafkatest.StartFake(t), rig.KafkaKeyed), t}
}

func (c *kafkaCluster) faults(s *storm) []fault {
	return []fault{
		{"Kafka leaders moved", func() { c.Cluster.Fake().ShufflePartitionLeaders() }},
		{"Kafka restarted", func() { c.restart(s) }},
		{"Kafka produce applied but timed out", c.timeOutProduces},
		{"Kafka rebalanced", c.rebalance},
	}
}

func (c *kafkaCluster) restart(s *storm) {
	c.Cluster.Stop()
	s.awaitNotReady("broker: ")
	s.linger()
	c.Cluster.Restart()
}

// timeOutProduces relies on kfake, which stores the records before it answers with this error.
func (c *kafkaCluster) timeOutProduces() {
	for _, topic := range []string{"weir-" + c.Pool + "-inbox", c.DelayTopic} {
		c.inject(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Err: kerr.RequestTimedOut, Count: 3})
	}
}

// rebalance moves the group's coordinator, and then tells members to join again.
func (c *kafkaCluster) rebalance() {
	fake := c.Cluster.Fake()
	for was := fake.CoordinatorFor(c.Group); fake.CoordinatorFor(c.Group) == was; {
		fake.RehashCoordinators()
	}
	c.inject(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.RebalanceInProgress, Count: 2})
}

// inject waits until the fault has met as many requests as its Count.
func (c *kafkaCluster) inject(f kfake.Fault) {
	handle := c.Cluster.Fake().Fault(f)
	rig.Await(c.t, "requests to meet "+f.Err.Message, func() error {
		return rig.Want(handle.Hits() >= f.Count, "%d of %d have", handle.Hits(), f.Count)
	})
}
