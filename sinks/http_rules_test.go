package sinks

import (
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/internal/message/delivery"
)

func TestHTTPOutcomeRule(t *testing.T) {
	const rule = `cel: answer.status == 409 ? "Delivered" : answer.body.contains("no credit") ? "busy" : answer.json.ok ? "" :
		answer.json.error == "ratelimited" ? "busy" : answer.json.error == headers.traceparent ? "reject" : answer.json.?then.orValue("retry")`
	for _, c := range []struct {
		header, body, outcome string
		want                  delivery.Answer
	}{
		{"", `{"ok":true}`, "delivered", delivery.Answer{Status: 200}},
		{"", `{"ok":false,"error":"x"}`, "attempt", delivery.Answer{Status: 200}},
		{"Retry-After: 3", `{"ok":false,"error":"ratelimited"}`, "busy", delivery.Answer{Status: 200, Wait: 3 * time.Second}},
		{"", `{"ok":false,"error":"trace-` + one().ID + `"}`, "rejected", delivery.Answer{Status: 400}},
		{"", `{"pad":"` + strings.Repeat("x", 1<<20) + `","ok":false,"error":"x"}`, "attempt", delivery.Answer{Status: 200}},
		{"Content-Length: 99", `{"ok":fal`, "attempt", delivery.Answer{Status: 200}},
		{"", "", "delivered", delivery.Answer{Status: 409}},
		{"", "no credit", "busy", delivery.Answer{Status: 400}},
		// The table decides where the rule gives nothing, fails, or gives an unknown word.
		{"", `{"ok":true}`, "rejected", delivery.Answer{Status: 400, Presumed: true}},
		{"", "<html>", "delivered", delivery.Answer{Status: 200}},
		{"", `{"ok":false,"error":"x","then":"panic"}`, "busy", delivery.Answer{Status: 503}},
	} {
		h := newHTTP(t, HTTPConfig{URL: answering(t, c.want.Status, c.header, c.body).URL, Outcome: rule})
		if said := wantAnswer(t, h, one(), c.outcome, c.want); c.outcome != "delivered" && c.want.Status == 200 && !strings.Contains(said, "WEIR_SINK_OUTCOME") {
			t.Errorf("the error does not say why a 200 failed: %s", said)
		}
	}
}

func TestHTTPSettles(t *testing.T) {
	const usage, unread = `"usage":{"in":150,"out":50.5}}`, -1
	for _, c := range []struct {
		rule, header, body string
		cost               int64
	}{
		{"header:x-cost", "X-Cost: 12", "", 12},
		{"header:x-cost", "X-Cost: 0", "", 0},
		{"header:x-cost", "X-Cost: 12|Content-Length: 9", "", 12},
		{"json:usage.in", "", `{` + usage, 150},
		{"json:usage.in", "", `{"text":"` + strings.Repeat("x", 1<<20) + `",` + usage, 150},
		{"cel:double(answer.json.usage.in_) + 1.0", "", `{` + usage, unread},
		{`cel:double(answer.json.usage["in"]) + 4.0 * answer.json.usage.out`, "", `{` + usage, 352},
		{"cel:size(body) + int(answer.headers['x-cost'])", "X-Cost: 1", "", int64(len(one().Body)) + 1},
		{"header:traceparent", "", "", unread},
		{"header:x-cost", "X-Cost: -1", "", unread},
		{"header:x-cost", "X-Cost: NaN", "", unread},
		{"header:x-cost", "X-Cost: 1e13", "", unread},
		{"json:usage.in", "Content-Length: 99", `{"usage":{"in":15`, unread},
		{"json:usage.in", "", `{"text":"` + strings.Repeat("x", maxRuledBytes) + `",` + usage, unread},
	} {
		h := newHTTP(t, HTTPConfig{URL: answering(t, 200, c.header, c.body).URL, SettleFrom: c.rule})
		wantAnswer(t, h, one(), "delivered", delivery.Answer{Status: 200, Cost: max(c.cost, 0), Settled: c.cost != unread})
	}
	refusing := newHTTP(t, HTTPConfig{URL: answering(t, 500, "X-Cost: 1", "").URL, SettleFrom: "header:X-Cost"})
	wantAnswer(t, refusing, one(), "attempt", delivery.Answer{Status: 500})
}

func TestHTTPMethodAndPath(t *testing.T) {
	e := startEndpoint(t, nil)
	h := newHTTP(t, HTTPConfig{URL: e.URL + "/v1/{tenant}/?key=k", MethodFrom: "json:method", PathFrom: `cel:has(json.id) ? "users/" + urlEncode(json.id) : json.path`})
	for body, want := range map[string]string{
		`{"method":" put ","id":"a/b?c"}`:    "PUT /v1/acme/users/a%2Fb%3Fc?key=k",
		`{"method":"DELETE","id":42}`:        "DELETE /v1/acme/users/42?key=k",
		`{"method":"GET","path":"/a?b=c d"}`: "GET /v1/acme/a?key=k&b=c%20d",
		`{"path":"/"}`:                       "POST /v1/acme/?key=k",
		`{"path":"é 100%/%2f#x/"}`:           "POST /v1/acme/%C3%A9%20100%25/%2f%23x/?key=k",
		`{"path":"a..b/...x"}`:               "POST /v1/acme/a..b/...x?key=k",
		`{"method":"CONNECT","id":1}`:        "", `{"method":"DELETE"}`: "", `{"method":"DELETE","id":null}`: "", `{"id":".."}`: "",
		`{"path":"../other"}`: "", `{"path":"a/%2e%2E/%2e./b"}`: "", `{"path":"..%2fb"}`: "", `{"path":"%252e%252e/b"}`: "", `{"path":"..\\b"}`: "",
		`{"path":"..;x/b"}`: "", `{"path":"//h.test/"}`: "", `{"path":"http://h.test/"}`: "", `{"path":"a\r\nb"}`: "", `{"path":"a?%4Bey=x"}`: "",
		`{"path":"` + strings.Repeat("a", maxPathBytes+1) + `"}`: "",
	} {
		m, before := one(), len(e.seen())
		if m.Body = []byte(body); want == "" {
			if wantAnswer(t, h, m, "rejected", delivery.Answer{Unsent: true}); len(e.seen()) != before {
				t.Errorf("%.60s was sent", body)
			}
		} else if mustDeliver(t, h, m); e.last().Method+" "+e.last().RequestURI != want || string(e.last().body) != body {
			t.Errorf("%s gives %s %s, want %s", body, e.last().Method, e.last().RequestURI, want)
		}
	}
}

func FuzzPathStaysBeneath(f *testing.F) {
	for _, seed := range []string{"a/b?c=d", "%2e%2e/x", "%%32e./", "a?key[]=1#x"} {
		f.Add(seed)
	}
	template := must(parseURLTemplate("http://h.test/a%2Fb/c?key=k"))
	f.Fuzz(func(t *testing.T, text string) {
		u := must(template.fill("t"))
		if descend(u, text) != nil {
			return
		}
		sent := must(url.Parse(u.String()))
		if sent.Host != "h.test" || !strings.HasPrefix(sent.EscapedPath()+"/", "/a%2Fb/c/") || !strings.HasPrefix(path.Clean(sent.Path)+"/", "/a/b/c/") ||
			len(sent.Query()["key"]) != 1 || sent.Fragment != "" {
			t.Fatalf("%q gives %s", text, sent)
		}
	})
}

func TestHTTPNeverRepeatsAGet(t *testing.T) {
	e := startEndpoint(t, func(_ http.ResponseWriter, r request) {
		if r.Header.Get("Weir-Attempt") == "2" {
			panic(http.ErrAbortHandler)
		}
	})
	h, m := newHTTP(t, HTTPConfig{URL: e.URL, MethodFrom: `cel:"GET"`}), one()
	m.Body = nil
	mustDeliver(t, h, m)
	m.Attempt = 2
	if err := h.Send(t.Context(), m); err == nil || len(e.seen()) != 2 || e.last().Method != http.MethodGet {
		t.Errorf("%d requests for 2 sends, the last a %s: %v", len(e.seen()), e.last().Method, err)
	}
}

func TestTheProducersIDIsTheWebhookID(t *testing.T) {
	const secret = "whsec_b3duIHNlY3JldA=="
	e := startEndpoint(t, nil)
	h := newHTTP(t, HTTPConfig{URL: e.URL, SigningSecrets: []string{secret}})
	for own, want := range map[string]string{"": one().ID, "evt_1": "evt_1", "a.1\n": "a%2E1%0A"} {
		m := one()
		m.Webhook.ID = own
		mustDeliver(t, h, m)
		if err := must(webhooks.NewWebhook(secret)).Verify(e.last().body, e.last().Header); err != nil || e.last().Header.Get("Webhook-Id") != want {
			t.Errorf("webhook-id is %q, want %q: %v", e.last().Header.Get("Webhook-Id"), want, err)
		}
	}
}
