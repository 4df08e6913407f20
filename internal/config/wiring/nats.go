package wiring

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net/url"
	"strings"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/natsbroker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/sinks"
)

// NATSServer says how to reach NATS, with the secrets and certificates that are on disk at each connect.
func NATSServer(n settings.NATS) natsbroker.Server {
	first := apart(n)
	secret := func(of func(settings.NATS) settings.Secret) func() string {
		if of(first) == "" {
			return nil
		}
		return func() string { return string(of(apart(n.Current()))) }
	}
	server := natsbroker.Server{
		Conn: n.Conn, URL: string(first.URL), User: first.User, Domain: n.Domain,
		Password: secret(func(n settings.NATS) settings.Secret { return n.Password }),
		Token:    secret(func(n settings.NATS) settings.Secret { return n.Token }),
		Creds:    secret(func(n settings.NATS) settings.Secret { return n.Creds }),
		NKey:     secret(func(n settings.NATS) settings.Secret { return n.NKey }),
	}
	if n.TLS != nil {
		server.TLS = func() *tls.Config { return n.Current().TLS }
	}
	return server
}

// apart moves a password or token out of the URLs, where the client would keep it for good. It
// leaves them if they differ, or have to win over a token or NKey.
func apart(n settings.NATS) settings.NATS {
	var servers []string
	var login *url.Userinfo
	for text := range strings.SplitSeq(string(n.URL), ",") {
		u, err := url.Parse(text)
		if err != nil || u.User == nil || n.Token+n.NKey != "" || login != nil && *u.User != *login {
			return n
		}
		login, u.User = u.User, nil
		servers = append(servers, u.String())
	}
	n.URL = settings.Secret(strings.Join(servers, ","))
	if password, ok := login.Password(); ok {
		n.User, n.Password = login.Username(), settings.Secret(password)
	} else {
		n.Token = settings.Secret(login.Username())
	}
	return n
}

// NATSConfig describes a pool whose source is NATS.
func NATSConfig(s *settings.Settings, log *slog.Logger) natsbroker.Config {
	return natsbroker.Config{
		Server: NATSServer(s.NATS), Stream: s.NATS.Stream, Subjects: s.NATS.Subjects, DelaySubject: s.NATS.DelaySubject,
		Pool: s.Pool, Shards: s.Shards, StartLatest: s.StartLatest, LeaseTTL: s.LeaseTTL, Log: log,
		SinkSubject: besideSource(s, s.Sink), ReceiptSubject: besideSource(s, s.Receipts),
	}
}

func openNATSBroker(ctx context.Context, s *settings.Settings, log *slog.Logger) (broker.Broker, error) {
	b, err := natsbroker.Open(ctx, NATSConfig(s, log))
	if err != nil {
		return nil, err
	}
	return b, nil
}

func openNATS(s *settings.Settings, to output, log *slog.Logger) (sinks.BatchSink, func(), error) {
	js, release, err := natsbroker.Connect(NATSServer(s.NATS), "weir-"+s.Pool+"-"+strings.ToLower(strings.TrimPrefix(to.variable, "WEIR_")), log)
	if err != nil {
		return nil, nil, err
	}
	sink, err := sinks.NewNATS(js, string(to.Target))
	if err != nil {
		release()
		return nil, nil, to.bad(err)
	}
	return sink, func() {
		_ = sink.(io.Closer).Close() // It fails only if the connection is closed already.
		release()
	}, nil
}
