package rig

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/testkit/kafkatest"
)

// KafkaBroker is a source topic. Its names are unique, since a real cluster is shared by all tests.
type KafkaBroker struct {
	Cluster                        *kafkatest.Cluster
	Pool, Topic, Group, DelayTopic string
	t                              testing.TB
	keyed                          bool
	producer                       *kgo.Client
}

// NewKafka creates the source topic. Each config is "name=value".
func NewKafka(t testing.TB, cluster *kafkatest.Cluster, kind Kind, configs ...string) *KafkaBroker {
	t.Helper()
	pool := kafkatest.Name("pool")
	b := &KafkaBroker{
		Cluster: cluster, Pool: pool, Topic: cluster.Topic(Partitions, configs...),
		Group: "weir-" + pool, DelayTopic: "weir-" + pool + "-delay", t: t, keyed: kind == KafkaKeyed,
	}
	if b.keyed {
		b.producer = cluster.NewClient()
	} else {
		b.producer = cluster.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return b
}

func (b *KafkaBroker) Env() []string {
	env := []string{
		"WEIR_SOURCE=kafka", "WEIR_POOL=" + b.Pool, "WEIR_KAFKA_TOPICS=" + b.Topic,
		"WEIR_KAFKA_BROKERS=" + strings.Join(b.Cluster.Brokers(), ","),
	}
	if b.keyed {
		env = append(env, "WEIR_TENANT_FROM=key")
	}
	return env
}

// Append outlasts an outage: the producer is idempotent, and retries until ctx ends.
func (b *KafkaBroker) Append(ctx context.Context, messages []Message) ([]Position, error) {
	records := make([]*kgo.Record, len(messages))
	for i, m := range messages {
		r := &kgo.Record{Topic: b.Topic, Value: m.Body}
		for name, value := range m.headers() {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
		}
		if b.keyed {
			r.Key = []byte(m.Tenant)
		} else {
			r.Partition = int32(m.number % Partitions)
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: TenantHeader, Value: []byte(m.Tenant)})
		}
		records[i] = r
	}
	if err := b.producer.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return nil, err
	}
	positions := make([]Position, len(records))
	for i, r := range records {
		positions[i] = Position{int(r.Partition), r.Offset}
	}
	return positions, nil
}

func (b *KafkaBroker) DelaySize() (held, appended int64) {
	b.t.Helper()
	for _, span := range b.delaySpans() {
		held, appended = held+span.end-span.start, appended+span.end
	}
	return held, appended
}

type span struct{ start, end int64 }

func (b *KafkaBroker) delaySpans() map[int32]span {
	b.t.Helper()
	starts, startErr := b.Cluster.Admin().ListStartOffsets(b.t.Context(), b.DelayTopic)
	ends, endErr := b.Cluster.Admin().ListEndOffsets(b.t.Context(), b.DelayTopic)
	Must(b.t, errors.Join(startErr, endErr, starts.Error(), ends.Error()))
	spans := map[int32]span{}
	ends.Each(func(end kadm.ListedOffset) {
		spans[end.Partition] = span{starts[b.DelayTopic][end.Partition].Offset, end.Offset}
	})
	return spans
}

func (b *KafkaBroker) DelayLog(tenant string, n int) (bodies [][]byte) {
	b.t.Helper()
	client := b.Cluster.NewClient(kgo.ConsumeTopics(b.DelayTopic))
	defer client.Close()
	next := map[int32]int64{}
	// The spans are read anew each time, since a trim can take away what is being waited for.
	unread := func() bool {
		for partition, span := range b.delaySpans() {
			if max(span.start, next[partition]) < span.end {
				return true
			}
		}
		return false
	}
	for start := time.Now(); len(bodies) < n && unread(); {
		Must(b.t, Want(time.Since(start) < Patience(), "could not read to the end of %s", b.DelayTopic))
		ctx, cancel := context.WithTimeout(b.t.Context(), time.Second)
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
			if next[r.Partition] = r.Offset + 1; string(r.Key) == tenant && len(bodies) < n {
				bodies = append(bodies, r.Value)
			}
		})
		cancel()
	}
	return bodies
}

// ReadTopic returns all that a topic without transactions holds, in order within each partition.
func ReadTopic(t testing.TB, cluster *kafkatest.Cluster, topic string) []*kgo.Record {
	t.Helper()
	return cluster.Consume(topic, EndOffsets(t, cluster, topic))
}

// EndOffsets adds up the ends of the topic's partitions.
func EndOffsets(t testing.TB, cluster *kafkatest.Cluster, topic string) (sum int) {
	t.Helper()
	Await(t, "the ends of "+topic, func() error {
		ends, err := cluster.Admin().ListEndOffsets(t.Context(), topic)
		sum = 0
		ends.Each(func(end kadm.ListedOffset) { sum += int(end.Offset) })
		return errors.Join(err, ends.Error())
	})
	return sum
}

// Header returns the value of the record's header of that name.
func Header(r *kgo.Record, name string) string {
	for _, h := range r.Headers {
		if h.Key == name {
			return string(h.Value)
		}
	}
	return ""
}
