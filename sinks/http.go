package sinks

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

const (
	defaultMaxConns = 512
	// connectTimeout ends a dial or handshake that its request gave up on, which Go lets run on.
	connectTimeout   = 30 * time.Second
	idleTimeout      = 50 * time.Second
	maxResponseBytes = 64 << 10
)

// HTTPConfig configures an [HTTP] sink.
type HTTPConfig struct {
	// URL is where to POST. {tenant} may stand in its host name, path and query.
	URL string
	// Header is added to requests to URL's origin, and to no other.
	Header http.Header
	// TLS is nil for the system's defaults.
	TLS *tls.Config
	// SigningSecrets are Standard Webhooks secrets, for messages that have none. Each one signs the request.
	SigningSecrets []string
	// MaxConns is how many concurrent sends to keep idle connections for; zero means 512.
	// It does not cap the sends.
	MaxConns int
}

// HTTP delivers each message as one HTTP/1.1 POST. It follows no redirect.
type HTTP struct {
	url     urlTemplate
	header  http.Header
	signers signers
	// pooled keeps connections alive; fresh opens one for each request.
	pooled, fresh *http.Transport
	stale         staleSet
}

// NewHTTP checks config and returns the sink. It does not connect.
func NewHTTP(config HTTPConfig) (*HTTP, error) {
	h := &HTTP{stale: staleSet{seed: maphash.MakeSeed()}}
	var urlErr, headerErr, secretErr, connsErr error
	h.url, urlErr = parseConfiguredURL(config.URL)
	h.header, headerErr = configuredHeader(config.Header)
	h.signers, secretErr = newSigners(config.SigningSecrets)
	if config.MaxConns < 0 {
		connsErr = errors.New("the number of connections is negative")
	}
	if err := errors.Join(urlErr, headerErr, secretErr, connsErr); err != nil {
		return nil, fmt.Errorf("HTTP sink: %w", err)
	}
	h.pooled, h.fresh = newTransport(config), newTransport(config)
	h.fresh.DisableKeepAlives = true
	return h, nil
}

func newTransport(config HTTPConfig) *http.Transport {
	conns := cmp.Or(config.MaxConns, defaultMaxConns)
	t := &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:        config.TLS.Clone(),
		TLSHandshakeTimeout:    connectTimeout,
		MaxIdleConns:           conns,
		MaxIdleConnsPerHost:    conns,
		IdleConnTimeout:        idleTimeout,
		MaxResponseHeaderBytes: maxResponseBytes,
		DisableCompression:     true,
		Protocols:              new(http.Protocols),
	}
	// Go's HTTP/2 repeats some requests on its own, and would put all tenants on one connection.
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
	return t
}

// Close closes the idle connections.
func (h *HTTP) Close() error {
	h.pooled.CloseIdleConnections()
	return nil
}

// Send posts m once. ctx bounds the whole exchange, the response body included.
func (h *HTTP) Send(ctx context.Context, m Message) error {
	var sent progress
	req, err := h.newRequest(httptrace.WithClientTrace(ctx, sent.trace()), &m)
	if err != nil {
		return err
	}
	transport := h.pooled
	if h.stale.remove(m.ID) {
		transport = h.fresh
	}
	resp, err := transport.RoundTrip(req)
	if err == nil {
		defer resp.Body.Close()
		return responseOutcome(req, resp)
	}
	failure := &cleanError{text: "POST to " + req.URL.Host + ": " + sanitise(err.Error(), req), cause: err}
	switch {
	case !sent.written.Load() || isTLSAlert(err):
		return busy(failure)
	case sent.reused.Load() && !sent.answered.Load() && ctx.Err() == nil:
		// Either the server had closed the idle connection, or this message makes it hang up.
		// The next send tells which, on a new connection, where a loss uses an attempt.
		h.stale.add(m.ID)
		return busy(failure)
	}
	return failure
}

// newRequest returns a request that Go's transport will not repeat: it has no GetBody, and its
// headers are spelt as hideFromTransport leaves them.
func (h *HTTP) newRequest(ctx context.Context, m *Message) (*http.Request, error) {
	target, configured, err := h.target(m)
	if err != nil {
		return nil, err
	}
	req := &http.Request{Method: http.MethodPost, URL: target, Header: messageHeader(m)}
	if len(m.Body) > 0 {
		// The transport can still be reading the body when RoundTrip has returned.
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(bytes.Clone(m.Body))), int64(len(m.Body))
	}
	if configured {
		for name, values := range h.header {
			req.Header[name] = values
		}
		req.Host = h.header.Get("Host")
	}
	if target.User != nil {
		password, _ := target.User.Password()
		req.SetBasicAuth(target.User.Username(), password)
	}
	if err := h.sign(req.Header, m); err != nil {
		return nil, busy(fmt.Errorf("the tenant's webhook: %w", err))
	}
	hideFromTransport(req.Header)
	return req.WithContext(ctx), nil
}

// isTLSAlert recognises a refused client certificate, which TLS 1.3 reports after the request is written.
func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

// progress is how far a request got.
type progress struct {
	reused, written, answered atomic.Bool
}

func (p *progress) trace() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn:              func(string) { p.written.Store(false) },
		GotConn:              func(conn httptrace.GotConnInfo) { p.reused.Store(conn.Reused) },
		WroteHeaders:         func() { p.written.Store(true) },
		GotFirstResponseByte: func() { p.answered.Store(true) },
	}
}

// staleSet remembers, in fixed memory, messages that lost a reused connection. Forgetting one
// only costs it another try without an attempt.
type staleSet struct {
	seed   maphash.Seed
	hashes [4096]atomic.Uint64
}

func (s *staleSet) add(id string) {
	hash := maphash.String(s.seed, id)
	s.hashes[hash%uint64(len(s.hashes))].Store(hash)
}

func (s *staleSet) remove(id string) bool {
	hash := maphash.String(s.seed, id)
	return s.hashes[hash%uint64(len(s.hashes))].CompareAndSwap(hash, 0)
}
