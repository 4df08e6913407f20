package sinks

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/extract"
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
	// KeepBody is how many bytes of each answer to keep for its receipt.
	KeepBody int

	// MethodFrom and PathFrom read a request's method, and its path beneath the URL, from the message.
	// Outcome judges an answer, and SettleFrom reads the real cost from it. They are written like
	// WEIR_SINK_METHOD_FROM, WEIR_SINK_PATH_FROM, WEIR_SINK_OUTCOME and WEIR_SETTLE_FROM.
	MethodFrom, PathFrom, Outcome, SettleFrom string
}

// HTTP delivers each message as one HTTP/1.1 request. It follows no redirect.
type HTTP struct {
	url      urlTemplate
	header   http.Header
	signers  signers
	keepBody int
	rules    httpRules
	route    route
	doubts   doubts
}

// NewHTTP checks config and returns the sink. It does not connect.
func NewHTTP(config HTTPConfig) (*HTTP, error) {
	h := &HTTP{keepBody: config.KeepBody, doubts: doubts{seed: maphash.MakeSeed()}}
	var urlErr, headerErr, secretErr, rulesErr, sizeErr error
	h.url, urlErr = parseConfiguredURL(config.URL)
	h.header, headerErr = configuredHeader(config.Header)
	h.signers, secretErr = newSigners(config.SigningSecrets)
	h.rules, rulesErr = parseHTTPRules(config)
	if config.MaxConns < 0 || config.KeepBody < 0 {
		sizeErr = errors.New("the number of connections, or of bytes to keep, is negative")
	}
	if err := errors.Join(urlErr, headerErr, secretErr, rulesErr, sizeErr); err != nil {
		return nil, fmt.Errorf("HTTP sink: %w", err)
	}
	h.route = newRoute(config.TLS, config.MaxConns, (&net.Dialer{Timeout: connectTimeout}).DialContext)
	return h, nil
}

// Close closes the idle connections.
func (h *HTTP) Close() error {
	h.route.pooled.CloseIdleConnections()
	return nil
}

// Send makes one request for m. ctx bounds the whole exchange, the response body included.
func (h *HTTP) Send(ctx context.Context, m Message) error {
	answer := delivery.AnswerOf(ctx)
	*answer = delivery.Answer{}
	view := extract.ViewOf(&m)
	req, err := h.newRequest(&m, &view)
	if err != nil {
		answer.Unsent = true
		return err
	}
	resp, sent, err := h.roundTrip(ctx, h.route, req, &m)
	if err == nil {
		defer resp.Body.Close()
		if resp.StatusCode/100 == 5 {
			sent.distrust()
		}
		return h.judge(req, resp, &view, answer)
	}
	failure := &cleanError{text: req.Method + " to " + req.URL.Host + ": " + sanitise(err.Error(), req), cause: err}
	answer.Unsent = sent.conn == nil || isTLSAlert(err) && strings.Contains(err.Error(), "certificate")
	switch {
	case answer.Unsent || !sent.written.Load() || isTLSAlert(err):
		return busy(failure)
	case sent.reused && !sent.answered.Load() && ctx.Err() == nil:
		// Either the server had closed the idle connection, or this message makes it hang up.
		// The next send tells which, on a new connection, where a loss uses an attempt.
		h.doubts.add(m.ID)
		return busy(failure)
	}
	return failure
}

// roundTrip passes over the kept connections that are no longer trusted, and writes nothing to them.
func (h *HTTP) roundTrip(ctx context.Context, via route, req *http.Request, m *Message) (*http.Response, *progress, error) {
	transport := via.pooled
	if h.doubts.remove(m.ID) {
		transport = via.fresh
	}
	// The transport can still be reading the body when RoundTrip has returned.
	body := bytes.Clone(m.Body)
	for {
		sent := &progress{renewed: h.doubts.renewed(req.URL.Host)}
		try := req.WithContext(httptrace.WithClientTrace(ctx, sent.trace()))
		// Go repeats a GET that has no Body.
		if len(body) > 0 || req.Method == http.MethodGet {
			try.Body, try.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		resp, err := transport.RoundTrip(try)
		if !sent.discarded || ctx.Err() != nil {
			return resp, sent, err
		}
	}
}

// newRequest returns a request, still without its body, that Go's transport will not repeat: it has
// no GetBody, and its headers are spelt as hideFromTransport leaves them.
func (h *HTTP) newRequest(m *Message, view *extract.View) (*http.Request, error) {
	target, configured, err := h.target(m)
	if err != nil {
		return nil, err
	}
	req := &http.Request{Method: http.MethodPost, URL: target, Header: messageHeader(m)}
	if err := h.rules.direct(req, view); err != nil {
		return nil, rejected(err)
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
	return req, nil
}

// isTLSAlert recognises a refused client certificate, which TLS 1.3 reports after the request is written.
func isTLSAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}
