package chaos

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

const brokers = 3

// kafkaCluster is three brokers of Apache Kafka. It counts what its faults have done.
type kafkaCluster struct {
	*kafkatest.Cluster
	t                          *testing.T
	killed, stopped, elections int
}

// The two take turns on one cluster, since starting it is much of the work.
func TestOnThreeKafkaBrokers(t *testing.T) {
	t.Parallel()
	long := stormLasts(t) > 0
	a, env := kafkatest.Apache{Nodes: brokers, FullSpeed: long}, []string{}
	if !long { // a dead broker or worker is noticed sooner
		a.Properties = []string{"broker.session.timeout.ms=3000", "broker.heartbeat.interval.ms=500", "group.min.session.timeout.ms=3000"}
		env = append(env, "WEIR_KAFKA_SESSION_TIMEOUT=3s")
	}
	cluster := kafkatest.StartApache(t, a)
	t.Run("RollingRestartLeavesNoDuplicateInAKafkaSink", func(t *testing.T) { restartUnderAKafkaSink(t, borrow(t, cluster)) })
	t.Run("Storm", func(t *testing.T) {
		c := borrow(t, cluster)
		s := newStorm(t, rig.NewKafka(t, c.Cluster, rig.KafkaKeyed), env...)
		s.run(c.faults(s))
	})
}

func borrow(t *testing.T, cluster *kafkatest.Cluster) *kafkaCluster {
	c := &kafkaCluster{Cluster: cluster.For(t), t: t}
	t.Cleanup(func() {
		t.Logf("Kafka's brokers were killed %d times and stopped %d times, and partitions got a new leader at least %d times",
			c.killed, c.stopped, c.elections)
		rig.Check(t, rig.Want(c.killed+c.stopped > 0 && c.elections > 0, "the faults did nothing to Kafka"))
	})
	return c
}

// faults leaves to a long storm those that restart every broker, since each start takes seconds of processor time, and
// most of those that do not touch Kafka, since the storm on NATS deals them.
func (c *kafkaCluster) faults(s *storm) []fault {
	own := []fault{
		{"Kafka leaders elected", c.electLeaders},
		{"Kafka broker killed", func() { c.killOne(s) }},
	}
	if !s.long() {
		return slices.Concat(s.workerFaults(), own, []fault{{"Postgres crashed", s.crashPostgres}})
	}
	return slices.Concat(s.workerFaults(), s.postgresFaults(), own, []fault{
		{"Kafka rolling restart", func() { c.rollingRestart(s.settle) }},
		{"Kafka killed altogether", func() { c.killAll(s) }},
	}, s.sinkFaults())
}

type partition struct {
	topic  string
	number int32
}

// awaitLeaders waits until every partition has a leader that is wanted, and returns them. The group's coordinator is
// among them, as the leader of a partition of Kafka's offsets topic.
func (c *kafkaCluster) awaitLeaders(wanted func(partition, int32) bool) (leaders map[partition]int32) {
	rig.Await(c.t, "the partitions' leaders", func() error {
		topics, err := c.Admin().ListTopicsWithInternal(c.t.Context())
		leaders = map[partition]int32{}
		topics.EachPartition(func(p kadm.PartitionDetail) {
			at := partition{p.Topic, p.Partition}
			if leaders[at] = p.Leader; p.Leader < 0 || !wanted(at, p.Leader) || len(p.Replicas) != brokers {
				err = fmt.Errorf("%v has the leader %d and the replicas %v", at, p.Leader, p.Replicas)
			}
		})
		return errors.Join(err, rig.Want(len(leaders) > 0, "no partition is listed"))
	})
	return leaders
}

func (c *kafkaCluster) leaders() map[partition]int32 {
	return c.awaitLeaders(func(partition, int32) bool { return true })
}

// electLeaders gives every partition another preferred leader, and has the controller elect it.
func (c *kafkaCluster) electLeaders() {
	c.AwaitInSync()
	preferred := c.leaders()
	var assignments kadm.AlterPartitionAssignmentsReq
	var all kadm.TopicsSet
	for p, leader := range preferred {
		next := (leader + 1 + p.number%2) % brokers
		preferred[p] = next
		assignments.Assign(p.topic, p.number, []int32{next, (next + 1) % brokers, (next + 2) % brokers})
		all.Add(p.topic, p.number)
	}
	assigned, err := c.Admin().AlterPartitionAssignments(c.t.Context(), assignments)
	rig.Must(c.t, errors.Join(err, assigned.Error()))
	_, err = c.Admin().ElectLeaders(c.t.Context(), kadm.ElectPreferredReplica, all)
	rig.Must(c.t, err)
	c.elections += len(c.awaitLeaders(func(p partition, leader int32) bool { return leader == preferred[p] }))
}

// without ends a broker, waits until others lead its partitions, and brings it back after meanwhile.
func (c *kafkaCluster) without(broker int, end func(int), meanwhile func()) {
	c.AwaitInSync()
	before := c.leaders()
	end(broker)
	for p, leader := range c.awaitLeaders(func(_ partition, leader int32) bool { return int(leader) != broker }) {
		if leader != before[p] {
			c.elections++
		}
	}
	meanwhile()
	c.StartBroker(broker)
	c.AwaitInSync()
}

// killOne kills a broker that leads partitions, and keeps it down until the pool has recovered without it.
func (c *kafkaCluster) killOne(s *storm) {
	leading := slices.Sorted(maps.Values(c.leaders()))
	c.without(int(leading[s.random.IntN(len(leading))]), c.KillBroker, func() { s.settle(); s.linger() })
	c.killed++
}

// rollingRestart restarts the brokers in turn, as an upgrade does.
func (c *kafkaCluster) rollingRestart(whileOneIsDown func()) {
	for broker := range brokers {
		c.without(broker, c.StopBroker, whileOneIsDown)
		c.stopped++
	}
}

func (c *kafkaCluster) killAll(s *storm) {
	for broker := range brokers {
		c.KillBroker(broker)
		c.killed++
	}
	s.awaitNotReady("broker: ")
	s.linger()
	c.StartBroker(0, 1, 2)
	c.AwaitInSync()
}
