package sinks

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/internal/message/delivery"
)

var loopback = prefixes("127.0.0.1/32")

func to(url string) Message {
	m := one()
	m.Webhook.URL = url
	return m
}

func TestWebhookStatuses(t *testing.T) {
	h := newHTTP(t, HTTPConfig{Webhooks: true, AllowNets: loopback})
	for outcome, statuses := range map[string][]int{"delivered": {200, 204}, "busy": {401, 410, 429, 502, 503, 504}, "attempt": {301, 400, 403, 404, 413, 422, 500}} {
		for _, status := range statuses {
			wantAnswer(t, h, to(answering(t, status, "", "").URL), outcome, delivery.Answer{Status: status, Gone: status == 410})
		}
	}
	wantAnswer(t, h, one(), "busy", delivery.Answer{Unsent: true})
	ruled := newHTTP(t, HTTPConfig{Webhooks: true, AllowNets: loopback, Outcome: `cel:answer.status == 410 ? "reject" : ""`})
	wantAnswer(t, ruled, to(answering(t, 410, "", "").URL), "rejected", delivery.Answer{Status: 410})
}

func TestWebhooksVerify(t *testing.T) {
	const secret = "whsec_b3duIHNlY3JldA=="
	e := startEndpoint(t, nil)
	h := newHTTP(t, HTTPConfig{Webhooks: true, AllowNets: loopback})
	for key, id := range map[string]string{"evt_1": "evt_1", " a.b ": "%20a%2Eb%20"} {
		m := to(e.URL)
		m.IdempotencyKey, m.Webhook.Secrets = key, []string{secret}
		mustDeliver(t, h, m)
		if err := must(webhooks.NewWebhook(secret)).Verify(e.last().body, e.last().Header); err != nil || e.last().Header.Get("Webhook-Id") != id {
			t.Errorf("webhook-id is %q, want %q: %v", e.last().Header.Get("Webhook-Id"), id, err)
		}
	}
}

func TestHeadersThatPass(t *testing.T) {
	e := startEndpoint(t, nil)
	m := to(e.URL)
	m.Subject, m.Key, m.Headers = "", []byte("k"), nil
	for _, name := range []string{"content-type", "Cookie", "X-Api-Key", "Nats-Stream-Source", "Authorization", "ce_specversion", "X-Event", "X-Events"} {
		m.Headers = append(m.Headers, Header{Name: name, Value: []byte("1")})
	}
	for _, c := range []struct {
		config HTTPConfig
		want   string
	}{
		{HTTPConfig{Webhooks: true}, "Content-Type Webhook-Id Webhook-Timestamp"},
		{HTTPConfig{Webhooks: true, PassHeaders: []string{"x-event", "CE-*", "Authorization"}, Header: headerOf("X-Sender: us")},
			"Ce-Specversion Webhook-Id Webhook-Timestamp X-Event X-Sender"},
		{HTTPConfig{URL: e.URL, PassHeaders: []string{}}, "Weir-Key"},
		{HTTPConfig{URL: e.URL}, "Ce-Specversion Content-Type Cookie Nats-Stream-Source Weir-Key X-Api-Key X-Event X-Events"},
	} {
		c.config.AllowNets = loopback
		mustDeliver(t, newHTTP(t, c.config), m)
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(e.last().Header)), func(name string) bool {
			return slices.Contains([]string{"Content-Length", "Idempotency-Key", "User-Agent", "Weir-Attempt", "Weir-Tenant"}, name)
		})
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("passing %q: %s, want %s", c.config.PassHeaders, got, c.want)
		}
	}
	for body, want := range map[string]string{`{"a":1}`: "application/json", `{"a":`: ""} {
		m.Headers, m.Body = nil, []byte(body)
		if mustDeliver(t, newHTTP(t, HTTPConfig{Webhooks: true, AllowNets: loopback}), m); e.last().Header.Get("Content-Type") != want {
			t.Errorf("%s is sent as %q", body, e.last().Header.Get("Content-Type"))
		}
	}
}

func TestATenantsOwnHeadersWinAndStayOutOfErrors(t *testing.T) {
	e := startEndpoint(t, func(w http.ResponseWriter, r request) {
		http.Error(w, "unknown key "+r.Header.Get("X-Api-Key"), http.StatusForbidden)
	})
	m := one()
	m.Headers = []Header{{Name: "X-Api-Key", Value: []byte("the message's")}}
	m.Webhook.Headers = map[string]string{"X-Api-Key": "s3cret-1", "X-Sender": "theirs", "Weir-Tenant": "other"}
	err := newHTTP(t, HTTPConfig{URL: e.URL, Header: headerOf("X-Sender: us")}).Send(t.Context(), m)
	if h := e.last().Header; h.Get("X-Api-Key") != "s3cret-1" || h.Get("X-Sender") != "theirs" || h.Get("Weir-Tenant") != m.Tenant {
		t.Errorf("got %v", h)
	}
	if want := "HTTP 403 Forbidden: unknown key ***"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestWebhookSettingsThatAreRefused(t *testing.T) {
	for i, config := range []HTTPConfig{
		{URL: "http://h.test/s3cret"}, {Header: headerOf("Authorization: s3cret")}, {Header: headerOf("x-api-key: s3cret")},
		{PassHeaders: []string{"X-Key: s3cret"}}, {PassHeaders: []string{"*-Id"}},
	} {
		config.Webhooks = true
		if _, err := NewHTTP(config); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("config %d: %v", i, err)
		}
	}
}

func TestTenantsHaveTheirOwnTLS(t *testing.T) {
	e := newEndpoint(t, nil)
	e.StartTLS()
	h := newHTTP(t, HTTPConfig{URL: e.URL, TenantTLS: trusting(e)})
	mustDeliver(t, h, to(e.URL))
	wantOutcome(t, h.Send(t.Context(), one()), "busy")
	mustDeliver(t, newHTTP(t, HTTPConfig{URL: e.URL, TLS: trusting(e)}), to(e.URL))
}

func TestErrorsStayReadable(t *testing.T) {
	const said = "invalid webhook signature: weir sent no Bearer token as application/json to "
	e := startEndpoint(t, func(w http.ResponseWriter, r request) {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, said, r.URL.Path, ", ", r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:])
	})
	for path, want := range map[string]string{
		"/webhook":                   "/webhook, webhook",
		"/api/v2/Billing-webhooks":   "/api/v2/Billing-webhooks, Billing-webhooks",
		"/webhook/T0aZx9Qk":          "***, ***",
		"/webhook/qwhzkxpvmtrbnlsdg": "***, ***",
	} {
		h := newHTTP(t, HTTPConfig{URL: e.URL + path, Header: headerOf("Content-Type: application/json|Authorization: Bearer s3cret")})
		if got := h.Send(t.Context(), one()).Error(); got != "HTTP 400 Bad Request: "+said+want {
			t.Errorf("%s: %s", path, got)
		}
	}
}
