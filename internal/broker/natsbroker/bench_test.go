package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/sinks"
)

func reportRate(b *testing.B) { b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msgs/s") }

func BenchmarkSourceRead(b *testing.B) {
	s := newSite(b, jetstream.StreamConfig{})
	batch := make([]message.Message, 1000)
	for i := range batch {
		batch[i] = message.Message{Body: make([]byte, 256), Headers: []sinks.Header{{Name: "Tenant", Value: []byte("acme")}}}
	}
	for left := b.N; left > 0; left -= len(batch) {
		s.publishAll(batch[:min(left, len(batch))]...)
	}
	source, left, done := s.open().Source(), b.N, errors.New("done")
	b.ResetTimer()
	err := source.Read(b.Context(), func(_ context.Context, batch []message.Message) error {
		if left -= len(batch); left == 0 {
			return done
		}
		return nil
	})
	if !errors.Is(err, done) {
		b.Fatal(err)
	}
	reportRate(b)
}

// fill appends n records of the tenants t0, t1 and so on in turn, at offsets from 1.
func fill(s *site, delay broker.DelayLog, n, tenants int) (log int64) {
	batch := make([]broker.Record, 2000)
	for i := range batch {
		batch[i] = broker.Record{Tenant: fmt.Sprint("t", i%tenants), Envelope: make([]byte, 90), Body: make([]byte, 256)}
	}
	for ; n > 0; n -= len(batch) {
		var err error
		log, _, err = delay.Append(s.Context(), 0, batch[:min(n, len(batch))])
		s.must(err)
	}
	return log
}

func BenchmarkDelayAppend(b *testing.B) {
	s := newSite(b, jetstream.StreamConfig{})
	delay := s.open().Delay()
	b.ResetTimer()
	fill(s, delay, b.N, 1)
	reportRate(b)
}

func BenchmarkDelayRead(b *testing.B) {
	for name, step := range map[string]int{"adjacent": 1, "scattered": 2} {
		b.Run(name, func(b *testing.B) {
			s := newSite(b, jetstream.StreamConfig{})
			delay := s.open().Delay()
			fill(s, delay, b.N*step, step)
			b.ResetTimer()
			for i := 0; i < b.N; {
				var offsets []int64
				for ; i < b.N && len(offsets) < 2000; i++ {
					offsets = append(offsets, int64(1+i*step))
				}
				_, err := delay.Read(b.Context(), 0, "t0", offsets)
				s.must(err)
			}
			reportRate(b)
		})
	}
}

// BenchmarkDelayTrim cuts the front off a backlog of a million. Run it with -benchtime 20x.
func BenchmarkDelayTrim(b *testing.B) {
	for _, c := range []struct{ tenants, records int }{{1, 300}, {1000, 10}} {
		s := newSite(b, jetstream.StreamConfig{})
		delay := s.open().Delay()
		log, trims := fill(s, delay, 1_000_000, c.tenants), 0
		below := func() (string, broker.Position) {
			trims++
			round := 1 + (trims-1)/c.tenants
			return fmt.Sprint("t", (trims-1)%c.tenants), broker.Position{Log: log, Offset: int64(1 + round*c.records*c.tenants)}
		}
		b.Run(fmt.Sprintf("%d tenants/trim", c.tenants), func(b *testing.B) {
			for b.Loop() {
				tenant, at := below()
				s.must(delay.Trim(b.Context(), 0, tenant, at))
			}
		})
		stream, err := s.js.Stream(b.Context(), "weir-p-delay")
		s.must(err)
		b.Run(fmt.Sprintf("%d tenants/bare purge", c.tenants), func(b *testing.B) {
			for b.Loop() {
				tenant, at := below()
				s.must(stream.Purge(b.Context(), jetstream.WithPurgeSubject("weir.p.delay."+tenant), jetstream.WithPurgeSequence(uint64(at.Offset))))
			}
		})
		s.server.Stop()
	}
}
