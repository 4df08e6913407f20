package kafka

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

const brokers = 3

// The brokers, by what the faults do to them.
const (
	victim    = 0 // is killed
	bystander = 1
	laggard   = 2 // stops replicating
)

// cluster is the brokers, as one test uses them. Their plain listener lets anyone do anything.
type cluster struct {
	*kafkatest.Cluster
	*fixtures
	t *testing.T
}

type fixtures struct {
	authority *authority
	// stall holds the laggard's fetches until it is closed.
	stall atomic.Pointer[chan struct{}]
	held  [brokers]atomic.Bool // by leader
}

func startCluster(t *testing.T) *cluster {
	rig.Binary(t)
	classes, f := t.TempDir(), &fixtures{authority: newAuthority(t)}
	output(t, kafkatest.Tool(t, "com.sun.tools.javac.Main", "-proc:none", "-d", classes, "testdata/StrictPolicy.java"))
	c := &cluster{t: t, fixtures: f, Cluster: kafkatest.StartApache(t, kafkatest.Apache{
		Nodes: brokers, Classes: classes, Listeners: securedListeners,
		Properties: append(securityProperties(f.authority),
			"create.topic.policy.class.name=StrictPolicy",
			"replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
			"auto.create.topics.enable=false",
			"auto.leader.rebalance.enable=false",
			"replica.lag.time.max.ms=6000",
			"controller.quorum.fetch.timeout.ms=5000", // a busy machine must not cause elections
		),
		Advertise: func(broker int, listener, address string) string {
			if listener != "REPLICATION" {
				return address
			}
			return startRelay(t, broker, address, f.replicate).address
		},
	})}
	// The first group and the first record take long, which no test should have to allow for.
	c.poolCoordinatedBy(bystander)
	c.Produce(&kgo.Record{Topic: c.Topic(brokers)})
	return c
}

func (c *cluster) lend(t *testing.T) *cluster { return &cluster{c.For(t), c.fixtures, t} }

func (f *fixtures) replicate(x *exchange) []byte {
	stall := f.stall.Load()
	if stall != nil && strings.HasPrefix(x.clientID, fmt.Sprintf("broker-%d-fetcher", laggard)) {
		f.held[x.broker].Store(true)
		if !x.await(*stall) {
			return nil
		}
	}
	return x.forward()
}

// stallLaggard leaves the laggard alive. It returns when the fetches that were on their way have ended.
func (c *cluster) stallLaggard() {
	for _, leader := range []int32{victim, bystander} {
		c.placedTopic(1, []int32{leader, laggard}) // so that it has something to fetch from each
	}
	stall := make(chan struct{})
	c.stall.Store(&stall)
	c.t.Cleanup(c.resumeLaggard)
	rig.Await(c.t, "the laggard to fetch", func() error {
		return rig.Want(c.held[victim].Load() && c.held[bystander].Load(), "it has not turned to both leaders")
	})
}

func (c *cluster) resumeLaggard() {
	if stall := c.stall.Swap(nil); stall != nil {
		close(*stall)
	}
}

// killVictim returns before the cluster has noticed. The laggard catches up with those that are left.
func (c *cluster) killVictim() {
	c.KillBroker(victim)
	c.resumeLaggard()
}

// placedTopic is place for a topic with a new name.
func (c *cluster) placedTopic(partitions int32, replicas []int32, configs ...string) string {
	c.t.Helper()
	name := kafkatest.Name("placed")
	c.place(name, partitions, replicas, configs...)
	c.deleteAtEnd(name)
	return name
}

// place creates a topic whose partitions all have these replicas, the first as leader. Each config is "name=value".
func (c *cluster) place(name string, partitions int32, replicas []int32, configs ...string) {
	c.t.Helper()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	for partition := range partitions {
		topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: partition, Replicas: replicas})
	}
	for _, config := range configs {
		name, value, _ := strings.Cut(config, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	response, err := request.RequestWith(c.t.Context(), c.Client())
	rig.Must(c.t, err)
	rig.Must(c.t, kerr.ErrorForCode(response.Topics[0].ErrorCode))
	c.awaitLeader(name, replicas[0])
	c.AwaitKnown(name)
}

// deleteAtEnd keeps the cluster small. The topics need not exist.
func (c *cluster) deleteAtEnd(topics ...string) {
	admin := c.Admin()
	c.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), rig.Patience())
		defer cancel()
		_, err := admin.DeleteTopics(ctx, topics...)
		rig.Check(c.t, err)
	})
}

// describe asks a broker, past the client's cache.
func (c *cluster) describe(topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	response, err := request.RequestWith(c.t.Context(), c.Client())
	if err != nil {
		return nil, err
	}
	return response.Topics[0].Partitions, kerr.ErrorForCode(response.Topics[0].ErrorCode)
}

func (c *cluster) awaitPartitions(topic, what string, condition func(kmsg.MetadataResponseTopicPartition) bool) {
	c.t.Helper()
	rig.Await(c.t, topic+" to "+what, func() error {
		partitions, err := c.describe(topic)
		for _, p := range partitions {
			err = errors.Join(err, rig.Want(condition(p), "partition %d has leader %d, and %v of %v in sync", p.Partition, p.Leader, p.ISR, p.Replicas))
		}
		return err
	})
}

func (c *cluster) awaitLeader(topic string, broker int32) {
	c.t.Helper()
	c.awaitPartitions(topic, fmt.Sprint("be led by broker ", broker), func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader == broker })
}

// moveLeader reorders the replicas of a topic's only partition, and has the first elected.
func (c *cluster) moveLeader(topic string, replicas ...int32) {
	c.t.Helper()
	moved, err := c.Admin().AlterPartitionAssignments(c.t.Context(), kadm.AlterPartitionAssignmentsReq{topic: {0: replicas}})
	rig.Must(c.t, errors.Join(err, moved.Error()))
	c.awaitPartitions(topic, "have its new leader", func(p kmsg.MetadataResponseTopicPartition) bool {
		// It takes effect only while that replica is in sync.
		_, err := c.Admin().ElectLeaders(c.t.Context(), kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {0: {}}})
		return err == nil && p.Leader == replicas[0]
	})
}

func (c *cluster) readAll(topic string) []*kgo.Record { return rig.ReadTopic(c.t, c.Cluster, topic) }

// configs returns what was set on the topic itself.
func (c *cluster) configs(topic string) map[string]string {
	c.t.Helper()
	described, err := c.Admin().DescribeTopicConfigs(c.t.Context(), topic)
	rig.Must(c.t, err)
	rig.Must(c.t, described[0].Err)
	set := map[string]string{}
	for _, config := range described[0].Configs {
		if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
			set[config.Key] = config.MaybeValue()
		}
	}
	return set
}

// output runs one of Kafka's programs, which must succeed.
func output(t *testing.T, tool *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	tool.Stderr = &stderr
	stdout, err := tool.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", tool, err, stdout, &stderr)
	}
	return string(stdout)
}
