package natsbroker

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
)

// patience is how long the server may stay silent when an answer is due.
const patience = 10 * time.Second

// Server says how to reach NATS.
type Server struct {
	// Conn is a caller's own connection, which is never closed or reconfigured. With it, only Domain counts.
	Conn *nats.Conn
	// URL may list several servers, and may hold a password.
	URL  string
	User string
	// Each is nil if unused, and is called at every connect, so that a renewed secret is taken up.
	// Creds returns the content of a .creds file, NKey a seed.
	Password, Token, Creds, NKey func() string
	TLS                          func() *tls.Config
	// Domain is the JetStream domain, if any.
	Domain string
}

// Connect returns a client, and a function that closes its connection unless that is s.Conn.
// Wrong credentials or certificates are a *broker.SetupError.
func Connect(s Server, name string, log *slog.Logger) (js jetstream.JetStream, release func(), err error) {
	conn, release := s.Conn, func() {}
	if conn == nil {
		if conn, err = dial(s, name, log); err != nil {
			return nil, nil, err
		}
		release = conn.Close
	}
	if js, err = jetstream.NewWithAPIPrefix(conn, apiPrefix(s.Domain), jetstream.WithDefaultTimeout(patience)); err != nil {
		release()
		return nil, nil, fmt.Errorf("open JetStream: %w", err)
	}
	return js, release, nil
}

// dial opens a connection that reconnects for ever. While it is down, sends fail rather than
// wait in a buffer, so that none goes out after its sender has lost a lease.
func dial(s Server, name string, log *slog.Logger) (*nats.Conn, error) {
	var opened atomic.Pointer[nats.Conn]
	options, err := credentials(s, &opened)
	if err != nil {
		return nil, err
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
		options = append(options, func(o *nats.Options) error {
			o.RootCAsCB = func() (*x509.CertPool, error) { return s.TLS().RootCAs, nil }
			if s.TLS().Certificates != nil {
				o.TLSCertCB = func() (tls.Certificate, error) { return s.TLS().Certificates[0], nil }
			}
			return nats.Secure(s.TLS())(o)
		})
	}
	conn, err := nats.Connect(s.URL, options...)
	// A server with handshake_first says nothing until the client starts TLS, and then gives up.
	if secure := s.TLS != nil || strings.Contains(s.URL, "tls://"); secure && isSilence(err) {
		conn, err = nats.Connect(s.URL, append(options, nats.TLSHandshakeFirst())...)
	}
	if err != nil {
		return nil, explainConnect(err)
	}
	opened.Store(conn)
	return conn, nil
}

func isSilence(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, syscall.ECONNRESET)
}

func apiPrefix(domain string) string {
	if domain == "" {
		return jetstream.DefaultAPIPrefix
	}
	return "$JS." + domain + ".API."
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
