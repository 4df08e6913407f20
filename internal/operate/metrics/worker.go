package metrics

import (
	"context"
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/version"
)

// outcomes are those that the engine reports. Each is exported from the start, or a rate would
// miss its first occurrence.
var outcomes = []string{"delivered", "busy", "rejected", "failed", "skipped"}

var durationBuckets = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300}

// worker holds the series of one process. It is the engine's Observer.
type worker struct {
	sends                                      map[string]prometheus.Counter
	sendsByOutcome                             *prometheus.CounterVec
	sendDuration, startLatency, commitDuration prometheus.Histogram
	delivered                                  prometheus.Counter
	slots, slotsUsed, buffer, bufferUsed       prometheus.Gauge
	ready, build                               prometheus.GaugeFunc
}

func newWorker(cfg Config) *worker {
	w := &worker{
		sends: make(map[string]prometheus.Counter),
		sendsByOutcome: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_worker_sends_total", Help: "Calls of the sink. One call of a broker or Postgres sink carries a batch.",
		}, []string{"outcome"}),
		sendDuration:   histogram("weir_worker_send_duration_seconds", "How long a call of the sink took."),
		startLatency:   histogram("weir_worker_start_latency_seconds", "From intake to first send, for tenants under their limit."),
		commitDuration: histogram("weir_worker_commit_duration_seconds", "How long a successful commit to the store took."),
		delivered: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "weir_worker_messages_delivered_total", Help: "Messages that this worker delivered and committed.",
		}),
		slots:      level("weir_worker_slots", "Send slots."),
		slotsUsed:  level("weir_worker_slots_used", "Send slots in use."),
		buffer:     level("weir_worker_buffer_bytes", "Room for messages in memory."),
		bufferUsed: level("weir_worker_buffer_used_bytes", "Messages in memory."),
		ready: prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "weir_worker_ready", Help: "1 if /readyz answers 200."},
			func() float64 { return truth(len(cfg.Health.Problems()) == 0) }),
		build: prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "weir_build_info", Help: "Always 1. The labels name the build.",
			ConstLabels: prometheus.Labels{"version": version.String(), "goversion": runtime.Version()},
		}, func() float64 { return 1 }),
	}
	for _, outcome := range outcomes {
		w.sends[outcome] = w.sendsByOutcome.WithLabelValues(outcome)
	}
	w.slots.Set(float64(cfg.Settings.Slots))
	w.buffer.Set(float64(cfg.Settings.Buffer))
	return w
}

func histogram(name, help string) prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: durationBuckets})
}

func level(name, help string) prometheus.Gauge {
	return prometheus.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
}

func (w *worker) collectors() []prometheus.Collector {
	return []prometheus.Collector{
		w.sendsByOutcome, w.sendDuration, w.startLatency, w.commitDuration, w.delivered,
		w.slots, w.slotsUsed, w.buffer, w.bufferUsed, w.ready, w.build,
	}
}

func (w *worker) Sent(outcome string, took time.Duration) {
	sends, known := w.sends[outcome]
	if !known {
		sends = w.sendsByOutcome.WithLabelValues(outcome)
	}
	sends.Inc()
	w.sendDuration.Observe(took.Seconds())
}

// Started counts a negative latency as none: intake may have run on another worker's clock.
func (w *worker) Started(latency time.Duration) { w.startLatency.Observe(max(latency, 0).Seconds()) }

func (w *worker) Committed(took time.Duration, added store.Counters) {
	w.commitDuration.Observe(took.Seconds())
	w.delivered.Add(float64(added.Delivered))
}

// Watch returns s, for the engine to commit to. It takes the use of slots and buffer from each
// commit on its way, so they need no answer from the store.
func (w *worker) Watch(s store.Store) store.Store { return watched{s, w} }

type watched struct {
	store.Store
	worker *worker
}

func (s watched) Commit(ctx context.Context, c *store.Commit) (store.View, error) {
	s.worker.slotsUsed.Set(float64(c.Status.SlotsUsed))
	s.worker.bufferUsed.Set(float64(c.Status.BufferUsed))
	return s.Store.Commit(ctx, c)
}
