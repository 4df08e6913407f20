package wiring

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/sinks"
)

// OpenSink returns the sink, and a function that closes its connections.
func OpenSink(ctx context.Context, s *settings.Settings, log *slog.Logger) (sinks.Sink, func(), error) {
	if s.Sink.Kind == "http" {
		return openHTTP(s, log)
	}
	return openBatchSink(ctx, s, output{s.Sink, "WEIR_SINK"}, log)
}

// OpenReceipts returns the writer of WEIR_RECEIPTS, and a function that closes its connections.
func OpenReceipts(ctx context.Context, s *settings.Settings, log *slog.Logger) (receipt.Writer, func(), error) {
	sink, release, err := openBatchSink(ctx, s, output{s.Receipts, "WEIR_RECEIPTS"}, log)
	if err != nil {
		return nil, nil, err
	}
	return receipt.SinkWriter{Sink: sink, Keyed: s.Receipts.Kind == "postgres"}, release, nil
}

// output is a sink, and the variable that names it.
type output struct {
	settings.Sink
	variable string
}

func (o output) bad(err error) error {
	return &broker.SetupError{Err: fmt.Errorf("%s: %w", o.variable, err)}
}

func badSink(err error) error { return output{variable: "WEIR_SINK"}.bad(err) }

func openBatchSink(ctx context.Context, s *settings.Settings, to output, log *slog.Logger) (sinks.BatchSink, func(), error) {
	switch to.Kind {
	case "nats":
		return openNATS(s, to, log)
	case "kafka":
		return openKafka(to, log)
	case "postgres":
		return openPostgres(ctx, s, to)
	}
	return sinks.NewWriter(os.Stdout), func() {}, nil
}
