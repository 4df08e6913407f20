package sinks

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const benchBodyBytes = 256

// BenchmarkSinks reports messages a second, with one tenant for each caller.
func BenchmarkSinks(b *testing.B) {
	for _, sink := range []string{"nats", "nats atomic", "kafka", "postgres"} {
		for _, shape := range []struct{ callers, batch int }{{500, 1}, {1, 256}} {
			b.Run(fmt.Sprintf("%s/callers=%d/batch=%d", sink, shape.callers, shape.batch), func(b *testing.B) {
				benchmarkSink(b, fixtures[sink](b).sink, shape.callers, shape.batch)
			})
		}
	}
}

func benchmarkSink(b *testing.B, s Sink, callers, size int) {
	body := make([]byte, benchBodyBytes)
	var next atomic.Int64
	var running sync.WaitGroup
	b.ResetTimer()
	for caller := range callers {
		running.Go(func() {
			tenant, batch := strconv.Itoa(caller), make([]Message, size)
			for {
				first := int(next.Add(int64(size))) - size
				if first >= b.N {
					return
				}
				for i := range batch {
					id := strconv.Itoa(first + i)
					batch[i] = Message{ID: id, IdempotencyKey: id, Tenant: tenant, Body: body}
				}
				if _, err := deliver(b.Context(), s, batch[:min(size, b.N-first)]); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}

// BenchmarkBareNATSPublish is the yardstick for the NATS sink: asynchronous, unordered, without headers.
func BenchmarkBareNATSPublish(b *testing.B) {
	conn := startNATS(b, nil).sink.js.Conn()
	js := must(jetstream.New(conn, jetstream.WithPublishAsyncErrHandler(
		func(_ jetstream.JetStream, _ *nats.Msg, err error) { b.Error(err) })))
	body := make([]byte, benchBodyBytes)
	b.ResetTimer()
	for i := range b.N {
		must(js.PublishAsync("out."+strconv.Itoa(i%500), body))
	}
	<-js.PublishAsyncComplete()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}
