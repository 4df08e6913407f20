package natsbroker

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
)

// patience is how long the server may stay silent when an answer is due.
const patience = 10 * time.Second

// Connect opens a connection that reconnects for ever. While it is down, sends fail rather than
// wait in a buffer, so that none goes out after its sender has lost a lease.
// Wrong credentials or certificates are a *broker.SetupError.
func Connect(s settings.NATS, name string, log *slog.Logger) (*nats.Conn, jetstream.JetStream, error) {
	options, err := credentials(s)
	if err != nil {
		return nil, nil, err
	}
	options = append(options,
		nats.Name(name), nats.Timeout(patience/2),
		nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(), nats.ReconnectBufSize(-1),
		nats.ReconnectWait(250*time.Millisecond),
		nats.PingInterval(2*time.Second), nats.MaxPingsOutstanding(2),
		nats.FlusherTimeout(patience/2), nats.ReconnectOnFlusherError(),
		nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			log.Warn("lost the connection to NATS", "connection", name, "error", err)
		}),
		nats.ReconnectHandler(func(c *nats.Conn) {
			log.Info("reconnected to NATS", "connection", name, "server", c.ConnectedAddr())
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			log.Warn("NATS reported an error", "connection", name, "error", err)
		}),
	)
	if s.TLS != nil {
		options = append(options, nats.Secure(s.TLS))
	}
	conn, err := nats.Connect(string(s.URL), options...)
	if err != nil {
		return nil, nil, explainConnect(err)
	}
	js, err := jetstream.NewWithAPIPrefix(conn, apiPrefix(s.Domain), jetstream.WithDefaultTimeout(patience))
	if err != nil {
		conn.Close()
		return nil, nil, fmt.Errorf("open JetStream: %w", err)
	}
	return conn, js, nil
}

func apiPrefix(domain string) string {
	if domain == "" {
		return jetstream.DefaultAPIPrefix
	}
	return "$JS." + domain + ".API."
}

func credentials(s settings.NATS) ([]nats.Option, error) {
	var options []nats.Option
	if s.User != "" {
		options = append(options, nats.UserInfo(s.User, string(s.Password)))
	}
	if s.Token != "" {
		options = append(options, nats.Token(string(s.Token)))
	}
	if s.Creds != "" {
		if _, err := nkeys.ParseDecoratedUserNKey([]byte(s.Creds)); err != nil {
			return nil, mistake("WEIR_NATS_CREDS holds no user seed: give the whole content of a .creds file")
		}
		options = append(options, nats.UserCredentialBytes([]byte(s.Creds)))
	}
	if s.NKey != "" {
		pair, err := nkeys.ParseDecoratedUserNKey([]byte(s.NKey))
		if err != nil {
			return nil, mistake("WEIR_NATS_NKEY is not a user seed: give the key that starts with SU")
		}
		public, err := pair.PublicKey()
		if err != nil {
			return nil, mistake("WEIR_NATS_NKEY: %w", err)
		}
		options = append(options, nats.Nkey(public, pair.Sign))
	}
	return options, nil
}

func explainConnect(err error) error {
	var badURL *url.Error
	var badCertificate *tls.CertificateVerificationError
	switch {
	case errors.As(err, &badURL):
		// The cause quotes the URL, password included.
		return mistake("WEIR_NATS_URL is not a URL: write nats://HOST:PORT, and percent-encode a password")
	case errors.Is(err, nats.ErrAuthorization), errors.Is(err, nats.ErrAuthExpired),
		errors.Is(err, nats.ErrAuthRevoked), errors.Is(err, nats.ErrAccountAuthExpired),
		errors.Is(err, nats.ErrNkeysNotSupported), errors.Is(err, nats.ErrNkeyAndUser):
		return mistake("NATS refused the credentials: check WEIR_NATS_USER and WEIR_NATS_PASSWORD, "+
			"WEIR_NATS_TOKEN, WEIR_NATS_CREDS or WEIR_NATS_NKEY: %w", err)
	case errors.As(err, &badCertificate), errors.Is(err, nats.ErrSecureConnWanted),
		strings.Contains(err.Error(), "remote error: tls:"):
		return mistake("TLS with NATS failed: check WEIR_NATS_URL and the WEIR_NATS_TLS_ settings: %w", err)
	}
	return fmt.Errorf("connect to NATS at WEIR_NATS_URL: %w", err)
}

// mistake returns an error that only an operator can mend.
func mistake(format string, args ...any) error {
	return &broker.SetupError{Err: fmt.Errorf(format, args...)}
}
