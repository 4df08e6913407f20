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
	"net/netip"
	"slices"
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

	// Webhooks is WEIR_SINK=webhooks: every message goes to its tenant's own URL, and is taken to
	// leave the organisation. URL is then empty, and Header goes to all tenants.
	Webhooks bool
	// AllowNets are the networks that tenants' own URLs may reach beside public addresses. If it
	// is nil and Webhooks is not set, they may reach any address.
	AllowNets []netip.Prefix
	// PassHeaders names the headers of a message that are passed on; a name may end in *. Nil
	// means all or, with Webhooks, Content-Type and Content-Encoding.
	PassHeaders []string
	// TenantTLS is for tenants' own URLs. Nil means TLS.
	TenantTLS *tls.Config
}

// HTTP delivers each message as one HTTP/1.1 request. It follows no redirect.
type HTTP struct {
	webhooks bool
	url      urlTemplate
	header   http.Header
	pass     passList
	signers  signers
	keepBody int
	rules    httpRules
	// standard leads to the configured URL and tenants to theirs, so that no connection gets round the guard.
	standard, tenants route
	guard             *guard
	doubts            doubts
}

// NewHTTP checks config and returns the sink. It does not connect.
func NewHTTP(config HTTPConfig) (*HTTP, error) {
	h := &HTTP{webhooks: config.Webhooks, keepBody: config.KeepBody, doubts: doubts{seed: maphash.MakeSeed()}}
	var urlErr, headerErr, passErr, secretErr, rulesErr, sizeErr error
	h.header, headerErr = configuredHeader(config.Header)
	switch {
	case !config.Webhooks:
		h.url, urlErr = parseConfiguredURL(config.URL)
	case config.URL != "":
		urlErr = errors.New("webhooks go to each tenant's own URL, so the sink takes none")
	default:
		headerErr = cmp.Or(headerErr, checkFitForAll(h.header))
	}
	h.pass, passErr = newPassList(config.PassHeaders, config.Webhooks)
	h.signers, secretErr = newSigners(config.SigningSecrets)
	h.rules, rulesErr = parseHTTPRules(config)
	if config.MaxConns < 0 || config.KeepBody < 0 {
		sizeErr = errors.New("the number of connections, or of bytes to keep, is negative")
	}
	if err := errors.Join(urlErr, headerErr, passErr, secretErr, rulesErr, sizeErr); err != nil {
		return nil, fmt.Errorf("HTTP sink: %w", err)
	}
	if config.Webhooks || config.AllowNets != nil {
		h.guard = &guard{allowed: slices.Clone(config.AllowNets), resolver: net.DefaultResolver, proxy: http.ProxyFromEnvironment}
	}
	h.standard = newRoute(config.TLS, config.MaxConns, nil)
	h.tenants = newRoute(cmp.Or(config.TenantTLS, config.TLS), config.MaxConns, h.guard)
	return h, nil
}

// Close closes the idle connections.
func (h *HTTP) Close() error {
	h.standard.pooled.CloseIdleConnections()
	h.tenants.pooled.CloseIdleConnections()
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
	resp, sent, err := h.roundTrip(ctx, req, &m)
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
func (h *HTTP) roundTrip(ctx context.Context, req *http.Request, m *Message) (*http.Response, *progress, error) {
	via := h.standard
	if m.Webhook.URL != "" {
		via, ctx = h.tenants, context.WithValue(ctx, requestKey{}, req)
	}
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
	req := &http.Request{Method: http.MethodPost, URL: target, Header: h.messageHeader(m)}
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
	for name, value := range m.Webhook.Headers {
		if !delivery.ReservedHeader(name) {
			req.Header.Set(name, value)
		}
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
