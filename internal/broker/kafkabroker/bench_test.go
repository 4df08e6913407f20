package kafkabroker

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

func BenchmarkSourceRead(b *testing.B) {
	const total = 120_000
	r := newRig(b, kafkatest.Start(b), 6)
	pool, body, done := r.open(), make([]byte, 256), errors.New("done")
	records := make([]*kgo.Record, total)
	for i := range records {
		records[i] = &kgo.Record{Topic: r.topic, Partition: int32(i % 6), Value: body}
	}
	r.produce(records, kgo.ProducerBatchCompression(kgo.NoCompression()))
	for b.Loop() {
		r.must(pool.Rewind(b.Context(), time.Time{}))
		var read atomic.Int64
		if err := pool.Source().Read(b.Context(), func(_ context.Context, batch []message.Message) error {
			if read.Add(int64(len(batch))) == total {
				return done
			}
			return nil
		}); !errors.Is(err, done) {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N*total)/b.Elapsed().Seconds(), "messages/s")
}

func BenchmarkIdleSourceLatency(b *testing.B) {
	r := newRig(b, kafkatest.Start(b), 6)
	feed := brokertest.Read(b, r.open())
	send := func() {
		r.Produce(&kgo.Record{Topic: r.topic, Value: []byte("a")})
		wantBodies(b, feed, "a")
	}
	for send(); b.Loop(); {
		send()
	}
}

func BenchmarkJoinThenLeave(b *testing.B) {
	r := newRig(b, kafkatest.StartFake(b), 6)
	brokertest.Read(b, r.open())
	second := r.open()
	settle := func(members int) {
		_, err := r.Fake().WaitGroupStable(b.Context(), r.cfg.Group, members)
		r.must(err)
	}
	for settle(1); b.Loop(); settle(1) {
		feed := brokertest.Read(b, second)
		settle(2)
		feed.Stop()
	}
}

func BenchmarkRecovery(b *testing.B) {
	for name, fault := range map[string]func(*rig, string){
		"leader move": func(r *rig, topic string) {
			r.must(r.Fake().MoveTopicPartition(topic, 0, (r.Fake().LeaderFor(topic, 0)+1)%3))
		},
		"restart": func(r *rig, _ string) { r.Restart() },
	} {
		b.Run(name, func(b *testing.B) {
			r := newRig(b, kafkatest.StartFake(b), 1)
			pool := r.open()
			feed := brokertest.Follow(b, pool, 0, broker.Position{})
			for b.Loop() {
				fault(r, pool.inbox.topic)
				r.must(pool.Inbox().Append(b.Context(), 0, []byte("a")))
				feed.Take(1)
			}
		})
	}
}
