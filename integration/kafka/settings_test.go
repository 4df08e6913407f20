package kafka

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

// StrictPolicy in testdata refuses segment.bytes for the topics of this pool.
func refusedSegmentBytesIsLeftOut(t *testing.T, c *cluster) {
	p := c.namedPool(kafkatest.Name("strict"), c.Topic(1))
	p.Start(1)
	p.pass(5)
	want := map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1", "min.insync.replicas": "2"}
	for _, topic := range []string{p.inbox, p.delay} {
		got := c.configs(topic)
		rig.Check(t, rig.Want(maps.Equal(got, want), "%s has %v, want %v", topic, got, want))
	}
}

func ownTopicsFollowSettings(t *testing.T, c *cluster) {
	const zstd = 4
	inbox, delay, tp := kafkatest.Name("my.inbox"), kafkatest.Name("my.delay"), c.startTap()
	c.deleteAtEnd(inbox, delay)
	p := c.newPool(c.Topic(1), tp.env(), "WEIR_KAFKA_INBOX_TOPIC="+inbox, "WEIR_DELAY_TOPIC="+delay, "WEIR_KAFKA_REPLICATION_FACTOR=2",
		"WEIR_KAFKA_TOPIC_CONFIG=min.insync.replicas=1, segment.ms=3600000, segment.bytes=", "WEIR_DEFAULT_LIMIT=20/s", "WEIR_HOLD=100ms")
	p.Start(1)
	p.pass(50)
	p.wantClean()
	want := map[string]string{
		"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1", "min.insync.replicas": "1", "segment.ms": "3600000",
	}
	for _, topic := range []string{inbox, delay} {
		partitions, err := c.describe(topic)
		rig.Must(t, err)
		got := c.configs(topic)
		rig.Check(t,
			rig.Want(len(partitions) == shards && len(partitions[0].Replicas) == 2, "%s has the partitions %+v", topic, partitions),
			rig.Want(maps.Equal(got, want), "%s has %v, want %v", topic, got, want),
			rig.Want(slices.Contains(tp.compressions(topic), zstd), "%s was written with the compressions %v", topic, tp.compressions(topic)))
	}
	for _, topic := range []string{p.inbox, p.delay} {
		_, err := c.describe(topic)
		rig.Check(t, rig.Want(errors.Is(err, kerr.UnknownTopicOrPartition), "looking up %s: %v", topic, err))
	}
}

// compressions returns the codec of each batch that was produced to the topic.
func (tp *tap) compressions(topic string) (codecs []int16) {
	for _, request := range requests[*kmsg.ProduceRequest](tp) {
		for _, to := range request.Topics {
			for _, partition := range to.Partitions {
				var batch kmsg.RecordBatch
				if rig.Must(tp.t, batch.ReadFrom(partition.Records)); to.Topic == topic {
					codecs = append(codecs, batch.Attributes&7)
				}
			}
		}
	}
	return codecs
}

// Leaders send a reader that names its rack to the replica there, and give it no records themselves.
func clientIDAndRackReachBroker(t *testing.T, c *cluster) {
	const id, leader, nearby = "billing-throttle", 0, 1
	tp, sink := c.startTap(), c.Topic(1)
	p := c.newPool(c.placedTopic(1, []int32{leader, nearby, 2}), tp.env(), "WEIR_SINK=kafka:"+sink,
		"WEIR_KAFKA_CLIENT_ID="+id, fmt.Sprint("WEIR_KAFKA_RACK=rack-", nearby))
	p.Start(1)
	tp.awaitFetch(nearby, p.source)
	p.Dump("acme", 20)
	p.awaitEnded(p.Published("acme"))
	wantNumbered(t, c.readAll(sink), []string{"acme"}, p.Published)
	member := p.awaitMembers(1)[0]
	rig.Check(t, rig.Want(member.ClientID == id, "the group's member has the client id %q", member.ClientID))
	for _, call := range tp.calls() {
		rig.Must(t, rig.Want(call.clientID == id, "a %s request has the client id %q", kmsg.NameForKey(call.request.Key()), call.clientID))
	}
}

func sessionTimeOutIsNotTheLease(t *testing.T, c *cluster) {
	tp := c.startTap()
	p := c.newPool(c.Topic(1), tp.env(), "WEIR_LEASE_TTL=10m", "WEIR_KAFKA_SESSION_TIMEOUT=6500ms")
	w := p.Start(1)[0]
	p.awaitMembers(1)
	for _, join := range requests[*kmsg.JoinGroupRequest](tp) {
		rig.Must(t, rig.Want(join.SessionTimeoutMillis == 6500, "the worker joined with a session of %d ms", join.SessionTimeoutMillis))
	}
	w.Kill()
	p.awaitMembers(0)
	workers := p.Overview().Workers
	rig.Check(t, rig.Want(len(workers) == 1 && len(workers[0].Shards) == shards, "the leases ended too: %+v", workers))
}
