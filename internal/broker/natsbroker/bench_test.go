package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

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

// BenchmarkDelayTrim cuts the front off a backlog of a million that has left the server's cache,
// once for each of 4 ticks: for one tenant, or for 100 of 1,000. Run it with -benchtime 1x.
func BenchmarkDelayTrim(b *testing.B) {
	const ticks, tick = 4, 2 * time.Second
	for _, c := range []struct{ tenants, trimmed, records int }{{1, 1, 300}, {1000, 100, 10}} {
		b.Run(fmt.Sprint(c.tenants, " tenants"), func(b *testing.B) {
			s := newSite(b, jetstream.StreamConfig{})
			below := broker.Position{Log: fill(s, s.open().Delay(), 1_000_000, c.tenants), Offset: 1}
			s.server.Restart()
			delay, spent := s.open().Delay(), time.Duration(0)
			for range ticks {
				time.Sleep(tick)
				runtime.GC() // It may free blocks that the server has cached.
				below.Offset += int64(c.records * c.tenants)
				begun := time.Now()
				for i := range c.trimmed {
					s.must(delay.Trim(b.Context(), 0, fmt.Sprint("t", i), below))
				}
				spent += time.Since(begun)
			}
			b.ReportMetric(spent.Seconds()*1000/float64(ticks*c.trimmed), "ms/trim")
		})
	}
}
