package demo

import (
	"context"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/wait"
)

// Traffic publishes the demo's messages to the source that s names, for somebody else's workers,
// and serves receiver at listen, on any path, until ctx ends. It waits for a broker that is not up yet.
func Traffic(ctx context.Context, s *settings.Settings, listen string, receiver *Receiver, log *slog.Logger) error {
	url, stop, err := serve(listen, receiver)
	if err != nil {
		return err
	}
	defer stop()
	log.Info("receiving", "url", url)

	out, err := openSource(ctx, s, log)
	for err != nil {
		if wiring.IsSetupError(err) {
			return err
		}
		log.Warn("waiting for the broker", "error", err)
		if !wait.For(ctx, time.Second) {
			return err
		}
		out, err = openSource(ctx, s, log)
	}
	defer out.close()

	log.Info("publishing", "source", s.Source)
	if Flood.play(ctx, out, log); ctx.Err() == nil {
		log.Info("the traffic has ended; the receiver stays")
		<-ctx.Done()
	}
	return nil
}

func openSource(ctx context.Context, s *settings.Settings, log *slog.Logger) (publisher, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if s.Source == "kafka" {
		return openKafka(ctx, s.Kafka)
	}
	return openNATS(ctx, s.NATS, log)
}
