// Package wiring opens the broker and the sink that the settings name.
package wiring

import (
	"context"
	"errors"
	"log/slog"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/sinks"
)

// Parts replace what a worker would otherwise make from its environment. Each may be nil.
type Parts struct {
	Settings *settings.Settings
	Log      *slog.Logger
	Store    store.Store
	Broker   func(*settings.Settings) broker.Broker
	Sink     sinks.Sink
}

// OpenBroker connects to the source, and creates or checks what the pool needs there.
func OpenBroker(ctx context.Context, s *settings.Settings, log *slog.Logger) (broker.Broker, error) {
	if s.Source == "kafka" {
		return openKafkaBroker(ctx, s, log)
	}
	return openNATSBroker(ctx, s, log)
}

// besideSource returns the target of a sink on the source's own broker, which must not feed the source.
func besideSource(s *settings.Settings, sink settings.Sink) string {
	if sink.Kind != s.Source || sink.OwnCluster {
		return ""
	}
	return string(sink.Target)
}

// IsSetupError reports whether only an operator can mend err, so that trying again is of no use.
func IsSetupError(err error) bool {
	var setup *broker.SetupError
	return errors.As(err, &setup) || postgres.IsSetupError(err)
}
