package wiring

import (
	"context"
	"io"
	"log/slog"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/natsbroker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/sinks"
)

// NATSServer says how to reach NATS.
func NATSServer(n settings.NATS) natsbroker.Server {
	return natsbroker.Server{
		URL: string(n.URL), User: n.User, TLS: n.TLS, Domain: n.Domain,
		Password: natsSecret(n.Password), Token: natsSecret(n.Token), Creds: natsSecret(n.Creds), NKey: natsSecret(n.NKey),
	}
}

func natsSecret(secret settings.Secret) func() string {
	if secret == "" {
		return nil
	}
	return func() string { return string(secret) }
}

// NATSConfig describes a pool whose source is NATS.
func NATSConfig(s *settings.Settings, log *slog.Logger) natsbroker.Config {
	return natsbroker.Config{
		Server: NATSServer(s.NATS), Stream: s.NATS.Stream, Subjects: s.NATS.Subjects, DelaySubject: s.NATS.DelaySubject,
		Pool: s.Pool, Shards: s.Shards, StartLatest: s.StartLatest, LeaseTTL: s.LeaseTTL, SinkSubject: sinkBesideSource(s), Log: log,
	}
}

func openNATSBroker(ctx context.Context, s *settings.Settings, log *slog.Logger) (broker.Broker, error) {
	b, err := natsbroker.Open(ctx, NATSConfig(s, log))
	if err != nil {
		return nil, err
	}
	return b, nil
}

func openNATS(s *settings.Settings, log *slog.Logger) (sinks.Sink, func(), error) {
	js, release, err := natsbroker.Connect(NATSServer(s.NATS), "weir-"+s.Pool+"-sink", log)
	if err != nil {
		return nil, nil, err
	}
	sink, err := sinks.NewNATS(js, string(s.Sink.Target))
	if err != nil {
		release()
		return nil, nil, badSink(err)
	}
	return sink, func() {
		_ = sink.(io.Closer).Close() // It fails only if the connection is closed already.
		release()
	}, nil
}
