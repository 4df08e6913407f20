package kafka

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

// sinkPool returns a pool with one source partition, and the topic to which it delivers.
func (c *cluster) sinkPool(partitions int, env ...string) (p *pool, sink string) {
	sink = c.Topic(partitions)
	return c.newPool(c.Topic(1), append(env, "WEIR_SINK=kafka:"+sink, "WEIR_DEFAULT_CONCURRENCY=16")...), sink
}

// awaitEnded waits until n messages are delivered or dead, and expects none to be dead.
func (p *pool) awaitEnded(n int) {
	p.c.t.Helper()
	rig.Await(p.c.t, "deliveries", func() error {
		overview := p.Overview()
		return rig.Want(overview.Totals.Delivered+overview.DeadLetters >= int64(n), "of %d there are %+v", n, overview.Totals)
	})
	letters := p.DeadLetters()
	rig.Must(p.c.t, rig.Want(len(letters) == 0, "dead letters: %+v", letters))
}

// wantNumbered expects each tenant's records to be 1 to n, in that order.
func wantNumbered(t *testing.T, records []*kgo.Record, tenants []string, n func(tenant string) int) {
	t.Helper()
	for _, tenant := range tenants {
		var got []string
		for _, r := range records {
			if rig.Header(r, rig.TenantHeader) == tenant {
				got = append(got, rig.Header(r, rig.IDHeader))
			}
		}
		for i, id := range got {
			if id != strconv.Itoa(i+1) {
				t.Errorf("tenant %s has %v from its record %d on", tenant, got[max(i-2, 0):min(i+5, len(got))], max(i-2, 0)+1)
				break
			}
		}
		rig.Check(t, rig.Want(len(got) == n(tenant), "tenant %s has %d records, want %d", tenant, len(got), n(tenant)))
	}
}

func sinkIgnoresProduceThatLandsAfterTimeOut(t *testing.T, c *cluster) {
	disturbOneProduce(t, c, func(x *exchange, overtaken <-chan struct{}) {
		if x.await(overtaken) {
			x.forward()
		}
	})
}

func sinkIgnoresProduceThatLandsAfterHangUp(t *testing.T, c *cluster) {
	disturbOneProduce(t, c, func(x *exchange, overtaken <-chan struct{}) {
		if x.hangUp(); x.await(overtaken) {
			x.forward()
		}
	})
}

func sinkRepeatsNothingForLostAnswer(t *testing.T, c *cluster) {
	disturbOneProduce(t, c, func(x *exchange, _ <-chan struct{}) { x.forward() })
}

// disturbOneProduce hands the second message's first produce to disturb, and gives the worker no answer to it.
// It is overtaken once the worker has delivered that message after all, and the next.
func disturbOneProduce(t *testing.T, c *cluster, disturb func(x *exchange, overtaken <-chan struct{})) {
	tp := c.startTap()
	p, sink := c.sinkPool(1, tp.env(), "WEIR_SINK_TIMEOUT=3s")
	p.Start(1)
	send := func() {
		p.Dump("acme", 1)
		p.awaitEnded(p.Published("acme"))
	}
	send()
	var caught, over atomic.Bool
	overtaken := make(chan struct{})
	tp.handleWith(func(x *exchange) []byte {
		if !producesTo(x.request, sink) || caught.Swap(true) {
			return x.forward()
		}
		disturb(x, overtaken)
		over.Store(true)
		return nil
	})
	send()
	send()
	close(overtaken)
	rig.Await(t, "the disturbed produce to land", func() error { return rig.Want(over.Load(), "it has not") })
	send()
	wantNumbered(t, c.readAll(sink), []string{"acme"}, p.Published)
}

func sinkBatchesDifferentKeys(t *testing.T, c *cluster) {
	const messages, zstd = 2000, 4
	tp := c.startTap()
	p, sink := c.sinkPool(12, tp.env())
	records := make([]*kgo.Record, messages)
	for i := range records {
		records[i] = newRecord(p.source, "acme", strconv.Itoa(i+1))
		records[i].Key, records[i].Value = fmt.Append(nil, "key-", i), bytes.Repeat([]byte("a"), 500)
	}
	p.produce(records...)
	p.Start(1)
	p.awaitEnded(messages)

	produces, stored := tp.produces(sink), c.readAll(sink)
	t.Logf("%d messages took %d produce requests", messages, produces)
	rig.Check(t,
		rig.Want(produces <= messages/5, "that is too many"),
		rig.Want(len(stored) == messages, "the sink has %d records", len(stored)))
	last, java := map[int32]int{}, kgo.StickyKeyPartitioner(nil).ForTopic(sink)
	for _, r := range stored {
		number, err := strconv.Atoi(rig.Header(r, rig.IDHeader))
		rig.Must(t, errors.Join(err,
			rig.Want(number > last[r.Partition], "partition %d has message %d after %d", r.Partition, number, last[r.Partition]),
			rig.Want(int(r.Partition) == java.Partition(r, 12), "key %s is in partition %d", r.Key, r.Partition),
			rig.Want(r.ProducerID >= 0, "message %d has no producer id", number),
			rig.Want(r.Attrs.CompressionType() == zstd, "message %d has compression %d", number, r.Attrs.CompressionType())))
		last[r.Partition] = number
	}
}

// Both topics take 1 MiB, which the record is under only when it is compressed.
func sinkTakesLargeRecord(t *testing.T, c *cluster) {
	p, sink := c.sinkPool(1)
	p.producer = c.NewClient(kgo.ProducerBatchMaxBytes(4<<20), kgo.ProducerBatchCompression(kgo.GzipCompression()))
	large := newRecord(p.source, "acme", "1")
	for i := 0; len(large.Value) < 1_700_000; i++ {
		large.Value = fmt.Appendf(large.Value, `{"line":%d,"state":"shipped"}`, i)
	}
	p.produce(large)
	p.Start(1)
	p.awaitEnded(1)
	got := c.readAll(sink)
	rig.Check(t, rig.Want(len(got) == 1 && bytes.Equal(got[0].Value, large.Value), "the sink has %d records, or another value", len(got)))
}

// Most of the records wait in the delay topic.
func sinkKeepsRecordTime(t *testing.T, c *cluster) {
	p, sink := c.sinkPool(1, "WEIR_DEFAULT_LIMIT=10/s", "WEIR_HOLD=100ms")
	records := make([]*kgo.Record, 25)
	for i := range records {
		records[i] = newRecord(p.source, "acme", strconv.Itoa(i+1))
		records[i].Timestamp = time.Now().Add(-6*time.Hour - time.Duration(i%3)*time.Minute).Truncate(time.Millisecond)
	}
	p.produce(records...)
	p.Start(1)
	p.awaitEnded(len(records))
	got := c.readAll(sink)
	rig.Must(t, rig.Want(len(got) == len(records), "the sink has %d records", len(got)))
	for i, r := range got {
		rig.Must(t, rig.Want(r.Timestamp.Equal(records[i].Timestamp), "record %d has the time %v, want %v", i, r.Timestamp, records[i].Timestamp))
	}
}

// What is never asked for costs nothing, however large the cluster is.
func sinkLoadsOnlyItsOwnMetadata(t *testing.T, c *cluster) {
	tp, prefix := c.startTap(), kafkatest.Name("out")
	p := c.newPool(c.Topic(1), tp.env(), "WEIR_SINK=kafka:"+prefix+"-{tenant}")
	for _, tenant := range []string{"a", "b"} {
		c.CreateTopic(prefix+"-"+tenant, 1)
		p.Dump(tenant, 5)
	}
	p.Start(1)
	p.awaitEnded(10)
	all, forSink := 0, 0
	for _, request := range requests[*kmsg.MetadataRequest](tp) {
		if request.Topics == nil {
			all++
		}
		if slices.ContainsFunc(request.Topics, func(t kmsg.MetadataRequestTopic) bool { return strings.HasPrefix(*t.Topic, prefix) }) {
			forSink++
		}
	}
	rig.Check(t, rig.Want(all == 0 && forSink > 0, "%d requests were for all topics, and %d named the sink's", all, forSink))
}

// The source is on the other cluster here, so that the sink has to sign in. Both topics have one name.
func sinkOnAnotherCluster(t *testing.T, c *cluster) {
	other := &cluster{Cluster: kafkatest.StartApache(t, kafkatest.Apache{}).For(t), t: t}
	topic := other.Topic(1)
	c.CreateTopic(topic, 3)
	p, user := other.newPool(topic, "WEIR_SINK=kafka:"+topic), kafkatest.Name("user")
	for _, variable := range c.scramEnv(user, "scram-sha-256") {
		p.Env = append(p.Env, strings.Replace(variable, "WEIR_KAFKA_", "WEIR_SINK_KAFKA_", 1))
	}
	c.allow(user, right{topic: topic, operation: "Write"})
	p.Start(1)
	p.Dump("acme", 50)
	p.awaitEnded(50)
	wantNumbered(t, c.readAll(topic), []string{"acme"}, p.Published)
	wantNumbered(t, other.readAll(topic), []string{"acme"}, p.Published)
	p.Run("doctor")
}
