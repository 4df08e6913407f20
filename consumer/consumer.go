// Package consumer runs a Weir worker inside a Go program.
//
// [Run] is `weir run` as a function: it takes the WEIR_* environment variables, and opens a port.
// [New] takes a [Config] instead, and returns a [Worker] with a handler to mount and an [Admin].
// Workers with the same settings form a pool, however each was started. Package consumertest runs
// one with no server.
package consumer

import (
	"context"
	"log/slog"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/sinks"
)

// Option replaces something that a worker would make from its settings.
type Option func(*wiring.Parts)

// WithSink delivers to sink instead of WEIR_SINK. If it is a [sinks.BatchSink] it gets batches.
func WithSink(sink sinks.Sink) Option { return func(p *wiring.Parts) { p.Sink = sink } }

// WithLogger logs to log instead of standard error.
func WithLogger(log *slog.Logger) Option { return func(p *wiring.Parts) { p.Log = log } }

// Run runs a worker that the environment describes, as [Worker.Run] does.
func Run(ctx context.Context, options ...Option) error {
	w, err := newWorker(settings.Load, options)
	if err != nil {
		return err
	}
	return w.Run(ctx)
}

// New checks cfg and returns a worker that delivers to sink or, if that is nil, to WEIR_SINK.
// It does not connect, and reads none of the WEIR_* environment.
func New(cfg Config, sink sinks.Sink, options ...Option) (*Worker, error) {
	return newWorker(cfg.check, append([]Option{WithSink(sink)}, options...))
}
