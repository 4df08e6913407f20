package integration

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

func kafkaPool(t *testing.T, cluster *kafkatest.Cluster, kind rig.Kind, env ...string) (*rig.Pool, *rig.KafkaBroker) {
	source := rig.NewKafka(t, cluster, kind)
	return rig.NewOn(t, source, pgtest.URL(t), append(env, rig.OneAtATime)...), source
}

// These are the answers that no real broker gives on demand. Package chaos fails real brokers.
func TestKafkaErrorsLoseAndReorderNothing(t *testing.T) {
	each(t, []rig.Kind{rig.KafkaKeyed, rig.KafkaUnkeyed}, func(t *testing.T, kind rig.Kind) {
		p, source := kafkaPool(t, kafkatest.StartFake(t), kind, "WEIR_DEFAULT_LIMIT=20/s burst=5")
		p.Start(2)
		// The busy tenants go through the delay topic, and the calm ones show when intake has recovered.
		busy, calm := rig.Tenants("busy", 4), rig.Tenants("calm", 4)
		for _, tenant := range busy {
			p.Dump(tenant, 50)
		}
		endBusy, endCalm := p.Flow(rig.Traffic{Tenants: busy, Rate: 25}), p.Flow(rig.Traffic{Tenants: calm, Rate: 8})
		for _, fault := range []kfake.Fault{
			// With this error, kfake stores the records before it answers.
			{Keys: []kmsg.Key{kmsg.Produce}, Topic: "weir-" + source.Pool + "-inbox", Err: kerr.RequestTimedOut, Count: 3},
			{Keys: []kmsg.Key{kmsg.Produce}, Topic: source.DelayTopic, Err: kerr.RequestTimedOut, Count: 3},
			{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.RebalanceInProgress, Count: 2},
		} {
			injected := source.Cluster.Fake().Fault(fault)
			rig.Await(t, "requests to meet "+fault.Err.Message, func() error {
				return rig.Want(injected.Hits() >= fault.Count, "%d of %d have", injected.Hits(), fault.Count)
			})
			p.AwaitDelivered(calm...)
			p.AwaitProgress(busy, 10)
		}
		endBusy()
		endCalm()
		limited := lift(p)
		rig.Check(t, rig.CheckLimit(wantClean(t, p), bucket(20, 5), 1, limited))
	})
}

func TestAPausedTenantDoesNotPinItsDelayPartition(t *testing.T) {
	t.Parallel()
	const bodySize, perRound, bound = 16 << 10, 64, 2 << 20
	p := newPool(t, rig.KafkaKeyed, "WEIR_SHARDS=1", "WEIR_DELAY_MAX_BYTES=4MiB", "WEIR_HOLD=1ms", "WEIR_DEFAULT_LIMIT=100/s burst=1")
	p.Run("tenant", "pause", "paused")
	p.Start(1)
	p.Dump("paused", 20)
	awaitBacklog(p, "paused", 20)
	for range rig.Size(8, 200) {
		batch := make([]rig.Message, perRound)
		for i := range batch {
			batch[i] = p.Next("streaming")
			batch[i].Body = make([]byte, bodySize)
		}
		p.Publish(batch...)
		p.AwaitDelivered("streaming")
		rig.Await(t, "the partition to be trimmed", func() error {
			held, _ := p.Broker.DelaySize()
			return rig.Want((held-20)*bodySize <= bound, "it holds %d records", held)
		})
	}
	held, appended := p.Broker.DelaySize()
	t.Logf("the partition holds %d of the %d records it was given", held, appended)
	rig.Check(t, rig.Want(appended*bodySize > 3*bound, "too little went through the partition to tell"))
	p.Run("tenant", "resume", "paused")
	wantClean(t, p)
}

func TestOnlyCommittedKafkaRecordsAreDelivered(t *testing.T) {
	t.Parallel()
	p, source := kafkaPool(t, kafkatest.Start(t), rig.KafkaKeyed)
	producer := source.Cluster.NewClient(kgo.TransactionalID(kafkatest.Name("txn")), kgo.DefaultProduceTopic(source.Topic))
	transact := func(end kgo.TransactionEndTry, values ...string) {
		rig.Must(t, producer.BeginTransaction())
		for _, value := range values {
			rig.Must(t, producer.ProduceSync(t.Context(), kgo.KeyStringRecord("acme", value)).FirstErr())
		}
		rig.Must(t, producer.EndTransaction(t.Context(), end))
	}
	out := httpSink(t, p)
	p.Start(1)
	transact(kgo.TryCommit, "a", "b")
	transact(kgo.TryAbort, "c")
	transact(kgo.TryCommit, "d")
	awaitCommitted(t, source, 7) // four records and three markers
	var got string
	for _, d := range awaitSink(t, p, out, 3) {
		got += string(d.body)
	}
	totals := p.Overview().Totals
	rig.Check(t, rig.Want(got == "abd" && totals.Received == 3, "delivered %q; counted %+v", got, totals))
}

func TestACompactedTopicInEveryCompression(t *testing.T) {
	t.Parallel()
	source := rig.NewKafka(t, kafkatest.StartFake(t), rig.KafkaUnkeyed, "cleanup.policy=compact")
	p := rig.NewOn(t, source, pgtest.URL(t))
	want, filler := map[string][]byte{}, bytes.Repeat([]byte("weir"), 500)
	for i, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		var records []*kgo.Record
		for j, value := range [][]byte{filler, []byte("replaced by the tombstone"), nil, {}} {
			key := []byte{"abcde"[i], "wxxz"[j]}
			records = append(records, &kgo.Record{
				Topic: source.Topic, Key: key, Value: value, Headers: []kgo.RecordHeader{{Key: rig.IDHeader, Value: key}},
			})
			if j != 1 {
				want[string(key)] = value
			}
		}
		producer := source.Cluster.NewClient(kgo.ProducerBatchCompression(codec), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		rig.Must(t, producer.ProduceSync(t.Context(), records...).FirstErr())
	}
	// The newest batch is never compacted.
	last := &kgo.Record{Topic: source.Topic, Key: []byte("last"), Value: filler}
	rig.Must(t, source.Cluster.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner())).ProduceSync(t.Context(), last).FirstErr())
	want[""] = filler
	source.Cluster.Fake().Compact()
	out := kafkaSink(t, p)
	p.Run("tenant", "pause", "_unknown")
	w := p.Start(1, out.env...)[0]
	awaitBacklog(p, "_unknown", len(want))
	w.Stop()
	p.Run("tenant", "resume", "_unknown")
	p.Start(1, out.env...)
	awaitCommitted(t, source, 21)
	got := map[string][]byte{}
	for _, d := range awaitSink(t, p, out, len(want)) {
		got[d.id] = d.body
	}
	rig.Check(t, rig.Want(cmp.Equal(want, got), "delivered bodies differ: %s", cmp.Diff(want, got)))
}

// awaitCommitted waits until the group's offsets, as lag tools read them, add up to the source's, which must be total.
func awaitCommitted(t *testing.T, source *rig.KafkaBroker, total int64) {
	t.Helper()
	rig.Await(t, "the group's offsets to reach the end", func() error {
		offsets, err := source.Cluster.Admin().FetchOffsets(t.Context(), source.Group)
		var committed int64
		offsets.Each(func(o kadm.OffsetResponse) { committed += o.At })
		end := int64(rig.EndOffsets(t, source.Cluster, source.Topic))
		return errors.Join(err, rig.Want(committed == total && end == total, "%d are committed and the end is %d, not %d", committed, end, total))
	})
}

func TestKafkaMistakesAreNamed(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.KafkaKeyed)
	wantRefused(t, p, []string{"WEIR_KAFKA_TOPICS=no-such-topic"}, "WEIR_KAFKA_TOPICS", "no-such-topic")

	secured := kafkatest.StartFake(t, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "weir", "right"))
	said := wantRefused(t, p, []string{
		"WEIR_KAFKA_BROKERS=" + strings.Join(secured.Brokers(), ", "),
		"WEIR_KAFKA_SASL=scram-sha-256", "WEIR_KAFKA_USER=weir", "WEIR_KAFKA_PASSWORD=hunter2",
	}, "WEIR_KAFKA_PASSWORD")
	rig.Check(t, rig.Want(!strings.Contains(said, "hunter2"), "the worker gave its password away: %s", said))
}
