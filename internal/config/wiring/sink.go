package wiring

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/sinks"
)

// OpenSink returns the sink, and a function that closes its connections.
func OpenSink(ctx context.Context, s *settings.Settings, log *slog.Logger) (sinks.Sink, func(), error) {
	switch s.Sink.Kind {
	case "http":
		return openHTTP(s)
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

func openHTTP(s *settings.Settings) (sinks.Sink, func(), error) {
	config := sinks.HTTPConfig{URL: string(s.Sink.Target), Header: s.Sink.Headers, TLS: s.Sink.TLS, MaxConns: s.Slots}
	for _, secret := range s.Sink.SigningSecrets {
		config.SigningSecrets = append(config.SigningSecrets, string(secret))
	}
	sink, err := sinks.NewHTTP(config)
	if err != nil {
		return nil, nil, badSink(err)
	}
	return sink, func() { _ = sink.Close() }, nil
}

func openPostgres(ctx context.Context, s *settings.Settings) (sinks.Sink, func(), error) {
	pool, err := postgres.NewPool(string(s.Sink.DatabaseURL))
	if err != nil {
		return nil, nil, badSink(err)
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, nil, fmt.Errorf("connect to the sink's database: %w", err)
	}
	sink, err := sinks.NewPostgres(ctx, pool, string(s.Sink.Target))
	if err != nil {
		pool.Close()
		return nil, nil, badSink(err)
	}
	return sink, pool.Close, nil
}
