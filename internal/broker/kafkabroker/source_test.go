package kafkabroker

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

func TestSourceReadsCommittedRecordsOnly(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 1)
	producer := r.NewClient(kgo.TransactionalID(kafkatest.Name("txn")), kgo.DefaultProduceTopic(r.topic))
	transact := func(end kgo.TransactionEndTry, values ...string) {
		r.must(producer.BeginTransaction())
		for _, v := range values {
			r.must(producer.ProduceSync(t.Context(), kgo.StringRecord(v)).FirstErr())
		}
		r.must(producer.EndTransaction(t.Context(), end))
	}
	transact(kgo.TryCommit, "a", "b")
	transact(kgo.TryAbort, "c")
	transact(kgo.TryCommit, "d")
	b := r.open()
	feed := brokertest.Read(t, b)
	wantBodies(t, feed, "a", "b", "d")
	r.waitForCommit(7)

	transact(kgo.TryAbort, "e", "f")
	r.waitForCommit(10)
	brokertest.WaitForLag(t, b, 0)
	transact(kgo.TryCommit, "g")
	wantBodies(t, feed, "g")
}

func TestSourceKeepsRecordsInEveryCompression(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 1)
	feed := brokertest.Read(t, r.open())
	stamp, filler := time.Now().Add(-time.Hour).Truncate(time.Millisecond), bytes.Repeat([]byte("weir"), 500)
	for i, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		r.produce([]*kgo.Record{
			{Topic: r.topic, Timestamp: stamp, Key: []byte("k"), Value: filler, Headers: []kgo.RecordHeader{{Key: "nil"}, {Key: "", Value: []byte{}}}},
			{Topic: r.topic, Timestamp: stamp, Key: []byte{}},
			{Topic: r.topic, Timestamp: stamp, Value: []byte{}},
		}, kgo.ProducerBatchCompression(codec))
		got := feed.Take(3)
		want := []message.Message{
			{Key: []byte("k"), Body: filler, Headers: []delivery.Header{{Name: "nil"}, {Name: "", Value: []byte{}}}},
			{Key: []byte{}},
			{Body: []byte{}},
		}
		for j := range want {
			want[j].Topic = r.topic
			want[j].Origin = message.Origin{Partition: got[0].Origin.Partition, Offset: int64(3*i + j), Time: stamp.UnixNano()}
		}
		if diff := cmp.Diff(want, got); diff != "" || !strings.HasPrefix(got[0].Origin.Partition, r.topic+"/0/") {
			t.Fatalf("compression %d, partition %s: %s", i, got[0].Origin.Partition, diff)
		}
	}
	for i, stored := range r.Consume(r.topic, 15) {
		if i%3 == 0 && int(stored.Attrs.CompressionType()) != i/3 {
			t.Errorf("record %d was stored in compression %d", i, stored.Attrs.CompressionType())
		}
	}
}

func TestSourceReadsCompactedTopic(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 1, "cleanup.policy=compact")
	kv := func(key string, value []byte) *kgo.Record {
		return &kgo.Record{Topic: r.topic, Key: []byte(key), Value: value}
	}
	old := []byte("old")
	r.produce([]*kgo.Record{kv("a", []byte("kept")), kv("b", old), kv("c", old)}) // loses its tail
	r.produce([]*kgo.Record{kv("d", old)})                                        // goes altogether
	r.produce([]*kgo.Record{kv("b", nil), kv("c", []byte{}), kv("d", []byte("new"))})
	r.produce([]*kgo.Record{kv("e", []byte("last"))})
	r.Fake().Compact()

	got := map[int64][]byte{}
	for _, m := range brokertest.Read(t, r.open()).Take(5) {
		got[m.Origin.Offset] = m.Body
	}
	if diff := cmp.Diff(map[int64][]byte{0: []byte("kept"), 4: nil, 5: {}, 6: []byte("new"), 7: []byte("last")}, got); diff != "" {
		t.Fatal(diff)
	}
	r.waitForCommit(8)
}

func TestSourceSplitsHighlyCompressedBatch(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 1)
	var records []*kgo.Record
	for range 80 {
		records = append(records, &kgo.Record{Topic: r.topic, Value: make([]byte, 100_000)})
	}
	r.produce(records, kgo.ProducerBatchCompression(kgo.ZstdCompression()), kgo.ProducerBatchMaxBytes(16<<20), kgo.ProducerLinger(time.Second))
	done, total, largest := errors.New("done"), 0, 0
	err := r.open().Source().Read(t.Context(), func(_ context.Context, batch []message.Message) error {
		if total, largest = total+len(batch), max(largest, len(batch)); total == len(records) {
			return done
		}
		return nil
	})
	if !errors.Is(err, done) || largest != 10 {
		t.Fatalf("largest batch has %d messages of 100 kB, want 10; Read: %v", largest, err)
	}
}

func TestSourceReadsManyPartitionsAroundABlockedOne(t *testing.T) {
	t.Parallel()
	const partitions = 200
	r := newRig(t, kafkatest.Start(t), partitions)
	var records []*kgo.Record
	for i := range 2 * partitions {
		records = append(records, &kgo.Record{Topic: r.topic, Partition: int32(i % partitions), Value: make([]byte, 1000)})
	}
	b := r.open()
	r.produce(records)
	var calls atomic.Int32
	brokertest.ReadThen(t, b, func(ctx context.Context) error {
		if calls.Add(1) == 1 {
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	})
	brokertest.WaitForLag(t, b, 2)
}

func TestSourcePicksUpLaterTopicsAndPartitions(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 1)
	later := kafkatest.Name("later")
	r.cfg.Topics, r.cfg.StartLatest = []string{later, r.topic}, true
	r.publish(r.topic, 0, 0, 3)
	r.open().Close()
	r.wantLogged("does not exist", "topic="+later, "waiting=3 skipped=true")

	r.publish(r.topic, 0, 3, 4) // after the first Open, so owed, also to a worker that starts later
	feed := brokertest.Read(t, r.open())
	wantBodies(t, feed, "3")

	r.CreateTopic(later, 1) // fails if Weir has caused it to be created
	r.publish(later, 0, 10, 12)
	wantBodies(t, feed, "10", "11")

	grown, err := r.Admin().UpdatePartitions(t.Context(), 2, r.topic)
	r.must(errors.Join(err, grown.Error()))
	brokertest.Eventually(t, "the broker has the new partition", func() bool {
		topics, err := r.Admin().Metadata(t.Context(), r.topic)
		return err == nil && len(topics.Topics[r.topic].Partitions) == 2
	})
	r.publish(r.topic, 1, 20, 22)
	wantBodies(t, feed, "20", "21")
}

func TestSourceReportsOffsetOutOfRange(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 1)
	b := r.open()
	r.publish(r.topic, 0, 0, 5)
	at := func(offset int64) (o kadm.Offsets) {
		o.AddOffset(r.topic, 0, offset, -1)
		return o
	}
	deleted, err := r.Admin().DeleteRecords(t.Context(), at(3))
	r.must(errors.Join(err, deleted.Error()))
	feed := brokertest.Read(t, b)
	wantBodies(t, feed, "3", "4")
	r.wantLogged("level=ERROR", "lost=3")
	feed.Stop()

	r.must(r.Admin().CommitAllOffsets(t.Context(), r.cfg.Group, at(99)))
	wantBodies(t, brokertest.Read(t, b), "3", "4")
	r.wantLogged("ends before the group's offset")
	r.waitForCommit(5)
}

func TestSourceTellsRecreatedTopicApart(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 1)
	feed := brokertest.Read(t, r.open())
	r.publish(r.topic, 0, 0, 2)
	first := feed.Take(2)[0]
	r.waitForCommit(2)
	r.must(r.Fake().DeleteTopic(r.topic))
	r.CreateTopic(r.topic, 1)
	r.publish(r.topic, 0, 10, 15)

	// Until the new id is noticed, the new topic's messages may come under the old name too.
	var got []string
	for len(got) < 5 {
		if m := feed.Take(1)[0]; m.Origin.Partition != first.Origin.Partition {
			got = append(got, string(m.Body))
		}
	}
	if diff := cmp.Diff([]string{"10", "11", "12", "13", "14"}, got); diff != "" {
		t.Fatal(diff)
	}
}

func TestRebalanceEndsHandlersAndRepeatsNothingAcknowledged(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 2)
	r.cfg.LeaseTTL = 2 * time.Minute // longer than the test would wait: the leave must be explicit
	var block, revoked atomic.Bool
	b := r.open()
	first := brokertest.ReadThen(t, b, func(ctx context.Context) error {
		if block.Swap(false) {
			<-ctx.Done()
			revoked.Store(true)
			return ctx.Err()
		}
		return nil
	})
	r.publish(r.topic, 0, 0, 1)
	wantBodies(t, first, "0")
	r.waitForCommit(1)
	block.Store(true)
	r.publish(r.topic, 0, 1, 2)
	wantBodies(t, first, "1")

	second := brokertest.Read(t, r.open())
	brokertest.Eventually(t, "the blocked handler is revoked", revoked.Load)
	r.waitForCommit(2)
	r.publish(r.topic, 0, 2, 3)
	r.publish(r.topic, 1, 2, 3)
	// Each worker has one partition. Partition 0's also gets the message that was not acknowledged.
	repeats := 0
	for _, feed := range []*brokertest.Feed[message.Message]{first, second} {
		if body := string(feed.Take(1)[0].Body); body == "1" {
			repeats++
			wantBodies(t, feed, "2")
		} else if body != "2" {
			t.Fatalf("got %q", body)
		}
	}
	if repeats != 1 {
		t.Fatalf("the unacknowledged message came %d more times, want 1", repeats)
	}

	first.Stop()
	for partition := range 2 {
		r.publish(r.topic, partition, 3+partition, 4+partition)
		wantBodies(t, second, strconv.Itoa(3+partition))
	}
	brokertest.WaitForLag(t, b, 0)
	lags, err := r.Admin().Lag(t.Context(), r.cfg.Group)
	r.must(errors.Join(err, lags.Error()))
	if lag := lags[r.cfg.Group].Lag; lag.Total() != 0 || lag[r.topic][1].Member == nil {
		t.Fatalf("a lag tool sees %+v", lag)
	}
	if err := b.Rewind(t.Context(), time.Time{}); err == nil || !strings.Contains(err.Error(), "stop every worker") {
		t.Fatalf("Rewind beside a worker: %v", err)
	}
}
