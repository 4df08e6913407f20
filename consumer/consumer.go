// Package consumer runs a Weir worker inside a Go program, exactly as `weir run` does.
//
// The worker is configured by the WEIR_* environment variables. Workers that share them form a
// pool, whether they are `weir run` or programs that call [Run].
package consumer

import (
	"context"
	"log/slog"
	"os"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/sinks"
)

// Option replaces something that [Run] would take from the environment.
type Option func(*wiring.Parts)

// WithSink delivers to sink instead of WEIR_SINK. If it is a [sinks.BatchSink] it gets batches.
func WithSink(sink sinks.Sink) Option { return func(p *wiring.Parts) { p.Sink = sink } }

// WithLogger logs to log instead of standard error.
func WithLogger(log *slog.Logger) Option { return func(p *wiring.Parts) { p.Log = log } }

// Run works until ctx ends. It then lets requests in flight finish, for up to WEIR_DRAIN_TIMEOUT,
// hands its shards over, and returns nil.
//
// It returns early only for a mistake that an operator has to mend, such as a bad setting or a
// missing stream. While a server is out of reach it keeps trying, and says so on /readyz.
func Run(ctx context.Context, options ...Option) error {
	var parts wiring.Parts
	for _, option := range options {
		option(&parts)
	}
	if parts.Settings == nil {
		need := settings.Worker
		if parts.Sink != nil {
			need = settings.OwnSink
		}
		var err error
		if parts.Settings, err = settings.Load(need); err != nil {
			return err
		}
	}
	if parts.Log == nil {
		parts.Log = parts.Settings.Logger(os.Stderr)
	}
	for _, warning := range parts.Settings.Warnings {
		parts.Log.Warn(warning)
	}
	w := &worker{Parts: parts, health: health.New(parts.Log)}
	return w.run(ctx)
}
