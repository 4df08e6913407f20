package wiring

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/sinks"
)

// OpenSink returns the sink, and a function that closes its connections.
func OpenSink(ctx context.Context, s *settings.Settings, log *slog.Logger) (sinks.Sink, func(), error) {
	switch s.Sink.Kind {
	case "http":
		return openHTTP(s, log)
	case "nats":
		return openNATS(s, log)
	case "kafka":
		return openKafka(s, log)
	case "postgres":
		return openPostgres(ctx, s)
	}
	return sinks.NewWriter(os.Stdout), func() {}, nil
}

func badSink(err error) error { return &broker.SetupError{Err: fmt.Errorf("WEIR_SINK: %w", err)} }
