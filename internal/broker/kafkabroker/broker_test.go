package kafkabroker

import (
	"bytes"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a pool's configuration on a cluster.
type rig struct {
	*kafkatest.Cluster
	t     testing.TB
	cfg   Config
	topic string
	logs  logBuffer
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}

func configFor(c *kafkatest.Cluster, pool, topic string) Config {
	return Config{
		Cluster: kafkawire.Config{Brokers: c.Brokers()}, Compression: kafka.Zstd, Topics: []string{topic},
		Group: pool, InboxTopic: pool + "-inbox", DelayTopic: pool + "-delay", Shards: brokertest.Shards,
	}
}

func newRig(t testing.TB, c *kafkatest.Cluster, partitions int, configs ...string) *rig {
	r := &rig{Cluster: c, t: t, topic: c.Topic(partitions, configs...)}
	r.cfg = configFor(c, kafkatest.Name("pool"), r.topic)
	r.cfg.Log = slog.New(slog.NewTextHandler(&r.logs, nil))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(r.logs.String())
		}
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) open() *Broker {
	r.t.Helper()
	b, err := Open(r.t.Context(), r.cfg)
	r.must(err)
	r.t.Cleanup(b.Close)
	return b
}

// publish stores the numbers from up to to, as text, in one partition.
func (r *rig) publish(topic string, partition, from, to int) {
	r.t.Helper()
	var records []*kgo.Record
	for i := from; i < to; i++ {
		records = append(records, &kgo.Record{Topic: topic, Partition: int32(partition), Value: []byte(strconv.Itoa(i))})
	}
	r.produce(records)
}

func (r *rig) produce(records []*kgo.Record, opts ...kgo.Opt) {
	r.t.Helper()
	client := r.NewClient(append(opts, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	defer client.Close()
	r.must(client.ProduceSync(r.t.Context(), records...).FirstErr())
}

func (r *rig) wantLogged(parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		brokertest.Eventually(r.t, "the log says "+part, func() bool { return strings.Contains(r.logs.String(), part) })
	}
}

// waitForCommit asks an independent client, as a lag tool would.
func (r *rig) waitForCommit(offset int64) {
	r.t.Helper()
	brokertest.Eventually(r.t, "the offset is committed", func() bool {
		offsets, err := r.Admin().FetchOffsets(r.t.Context(), r.cfg.Group)
		got, ok := offsets.Lookup(r.topic, 0)
		return err == nil && ok && got.At == offset
	})
}

func wantBodies(t testing.TB, feed *brokertest.Feed[message.Message], want ...string) {
	t.Helper()
	for i, m := range feed.Take(len(want)) {
		if string(m.Body) != want[i] {
			t.Fatalf("message %d is %q, want %q", i, m.Body, want[i])
		}
	}
}

func TestContract(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, func(t *testing.T) brokertest.Fixture {
		r := newRig(t, kafkatest.Start(t), 2)
		return brokertest.Fixture{
			Open: func(*testing.T) broker.Broker { return r.open() },
			Publish: func(_ *testing.T, messages ...message.Message) {
				records := make([]*kgo.Record, len(messages))
				for i, m := range messages {
					records[i] = &kgo.Record{Topic: r.topic, Value: m.Body}
					for _, h := range m.Headers {
						records[i].Headers = append(records[i].Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
					}
				}
				r.produce(records)
			},
		}
	})
}
