package api

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store/memstore"
)

var withTokens = Config{AdminToken: "admin-token", ViewerToken: "viewer-token"}

// newHandler serves a pool that has no rule, and an edit to undo.
func newHandler(cfg Config) http.Handler {
	service, target := admin.New(memstore.New()), admin.RuleName{Kind: policy.Tenant, Name: "former"}
	_, setErr := service.SetRule(context.Background(), admin.SetRule{RuleName: target, Settings: policy.Settings{Weight: new(2)}})
	if _, err := service.DeleteRule(context.Background(), admin.DeleteRule{RuleName: target}); err != nil {
		panic(errors.Join(setErr, err))
	}
	return Handler(service, cfg)
}

type route struct{ method, path string }

// send calls the handler directly. Headers are pairs of name and value; Host and Remote set those.
func send(h http.Handler, r route, body string, headers ...string) *httptest.ResponseRecorder {
	req := httptest.NewRequest(r.method, "http://127.0.0.1:8080"+r.path, strings.NewReader(body))
	req.RemoteAddr = "127.0.0.1:5000"
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		switch name, value := headers[i], headers[i+1]; name {
		case "Host":
			req.Host = value
		case "Remote":
			req.RemoteAddr = value
		default:
			req.Header.Set(name, value)
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, req)
	return w
}

// allRoutes returns the routes in the OpenAPI document, and the document's own.
func allRoutes(t *testing.T) []route {
	t.Helper()
	routes := []route{{"GET", Prefix + "/openapi.json"}, {"GET", Prefix + "/openapi.yaml"}}
	var document struct {
		Paths map[string]map[string]json.RawMessage
	}
	if err := json.Unmarshal(send(newHandler(Config{Loopback: true}), routes[0], "").Body.Bytes(), &document); err != nil {
		t.Fatal(err)
	}
	for path, methods := range document.Paths {
		for method := range methods {
			routes = append(routes, route{strings.ToUpper(method), path})
		}
	}
	if len(routes) < 22 {
		t.Fatalf("found only %v", routes)
	}
	return routes
}

func want(t *testing.T, what string, r route, got *httptest.ResponseRecorder, status int, text string) {
	t.Helper()
	if got.Code != status || !strings.Contains(got.Body.String(), text) {
		t.Errorf("%v, %s: got %d %.200s, want %d with %q", r, what, got.Code, got.Body, status, text)
	}
}

// wantServed allows for the route refusing an empty request.
func wantServed(t *testing.T, what string, r route, got *httptest.ResponseRecorder) {
	t.Helper()
	if got.Code != http.StatusOK && got.Code != http.StatusUnprocessableEntity {
		t.Errorf("%v, %s: got %d %.200s", r, what, got.Code, got.Body)
	}
}

func TestEveryRouteNeedsAToken(t *testing.T) {
	for _, loopback := range []bool{false, true} {
		cfg := withTokens
		cfg.Loopback = loopback
		h := newHandler(cfg)
		for _, r := range allRoutes(t) {
			want(t, "no token", r, send(h, r, "{}"), 401, "token")
			want(t, "wrong token", r, send(h, r, "{}", "Authorization", "Bearer admin-toke"), 401, "token")
			wantServed(t, "admin", r, send(h, r, "{}", "Authorization", "bearer admin-token", "Host", "weir.example.test"))
			if viewer := send(h, r, "{}", "Authorization", "Bearer viewer-token"); r.method == "GET" {
				wantServed(t, "viewer", r, viewer)
			} else {
				want(t, "viewer", r, viewer, 403, "can only read")
			}
		}
	}
}

var session = route{"GET", Prefix + "/session"}

func TestRoles(t *testing.T) {
	want(t, "no token set", session, send(newHandler(Config{Loopback: true, Pool: "sms"}), session, ""), 200, `{"role":"admin","pool":"sms"}`)
	h := newHandler(Config{ViewerToken: "viewer-token", Loopback: true})
	want(t, "viewer", session, send(h, session, "", "Authorization", "Bearer viewer-token"), 200, `"viewer"`)
	want(t, "empty, like the admin's", session, send(h, session, "", "Authorization", "Bearer "), 401, "")
}

func TestWithoutATokenOnlyLoopbackIsServed(t *testing.T) {
	public, local := newHandler(Config{}), newHandler(Config{Loopback: true})
	for _, r := range allRoutes(t) {
		want(t, "public", r, send(public, r, "{}"), 403, "WEIR_ADMIN_TOKEN")
		for _, host := range []string{"127.0.0.1:8080", "LocalHost", "[::1]:8080"} {
			wantServed(t, host, r, send(local, r, "{}", "Host", host))
		}
		for _, host := range []string{"other.test:8080", "localhost.other.test", "127.0.0.1.other.test", ""} {
			want(t, host, r, send(local, r, "{}", "Host", host, "Sec-Fetch-Site", "same-origin"), 403, "localhost")
		}
	}
}

func TestOtherPagesAreRefused(t *testing.T) {
	h := newHandler(Config{Loopback: true})
	for _, r := range allRoutes(t) {
		want(t, "cross-site", r, send(h, r, "{}", "Sec-Fetch-Site", "cross-site"), 403, "origin")
		want(t, "another port", r, send(h, r, "{}", "Sec-Fetch-Site", "same-site"), 403, "origin")
		want(t, "old browser", r, send(h, r, "{}", "Origin", "http://127.0.0.1:3000"), 403, "origin")
		wantServed(t, "own page", r, send(h, r, "{}", "Sec-Fetch-Site", "same-origin", "Origin", "http://127.0.0.1:8080"))
		if r.method != "GET" {
			want(t, "form", r, send(h, r, "{}", "Content-Type", "text/plain"), 415, "application/json")
			want(t, "no type", r, send(h, r, "{}", "Content-Type", ""), 415, "application/json")
		}
	}
}

func TestGuardServesPagesWithoutTheToken(t *testing.T) {
	page, root := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("page")) }), route{"GET", "/"}
	served := send(Guard(withTokens, page), root, "", "Host", "weir.example.test")
	want(t, "token set", root, served, 200, "page")
	if served.Header().Get("X-Frame-Options") != "DENY" {
		t.Error("the page can be framed")
	}
	want(t, "another name", root, send(Guard(Config{Loopback: true}, page), root, "", "Host", "other.test"), 403, "localhost")
}

func TestWrongTokensAreThrottledPerAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandler(withTokens)
		for range wrongTokens {
			want(t, "none", session, send(h, session, ""), 401, "")
			want(t, "right", session, send(h, session, "", "Authorization", "Bearer admin-token"), 200, "")
			want(t, "wrong", session, send(h, session, "", "Authorization", "Bearer mistyped"), 401, "")
		}
		refused := send(h, session, "", "Authorization", "Bearer admin-token")
		if refused.Code != 429 || refused.Header().Get("Retry-After") != "2" {
			t.Errorf("got %d with %v", refused.Code, refused.Header())
		}
		want(t, "another address", session, send(h, session, "", "Authorization", "Bearer admin-token", "Remote", "127.0.0.2:5000"), 200, "")
		time.Sleep(2 * time.Second)
		want(t, "later", session, send(h, session, "", "Authorization", "Bearer admin-token"), 200, "")
	})
}

func TestBadRequests(t *testing.T) {
	h := newHandler(Config{Loopback: true})
	set := route{"POST", Prefix + "/rules/set"}
	want(t, "large", set, send(h, set, strings.Repeat(" ", maxBody)+"{}"), 413, "")
	want(t, "large", apply, send(h, apply, strings.Repeat(" ", maxRulesBody)+"{}"), 413, "")
	want(t, "ambiguous limit", set, send(h, set, `{"kind":"default","limit":"1,000/s"}`), 422, "1,000")
	mistyped := route{"POST", Prefix + "/dead-letters/delete"}
	want(t, "mistyped field", mistyped, send(h, mistyped, `{"all":true,"tennant":"a"}`), 422, "tennant")
	for path, status := range map[string]int{"/dead-letters?tennant=a": 422, "/tenants?limit=10001": 422, "/traffic?minutes=-1": 422, "/tenant?tenant=a": 404, "/docs": 404} {
		r := route{"GET", Prefix + path}
		want(t, "query", r, send(h, r, ""), status, "")
	}
	for _, body := range []string{`{"kind":"default","secrets":["hunter2"],"colour":1}`, `{"secrets":["hunter2"`, `{"kind":"default","secrets":"hunter2"}`} {
		if got := send(h, set, body); got.Code/100 != 4 || strings.Contains(got.Body.String(), "hunter2") {
			t.Errorf("%s: got %d %s", body, got.Code, got.Body)
		}
	}
}

func clientOf(t *testing.T, h http.Handler, path string) *Client {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	client, err := NewClient(server.URL+path, "admin-token")
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestClient(t *testing.T) {
	c := clientOf(t, http.StripPrefix("/weir", newHandler(withTokens)), "/weir/api/v1/")
	if got, err := c.Session(t.Context()); err != nil || got.Role != Admin {
		t.Errorf("session: %+v, %v", got, err)
	}
	if minutes, err := c.Traffic(t.Context(), admin.TrafficQuery{Minutes: 5}); err != nil || len(minutes) != 5 {
		t.Errorf("traffic: %+v, %v", minutes, err)
	}
	_, err := c.Tenant(t.Context(), admin.TenantName{Tenant: "nobody"})
	if refusal, ok := errors.AsType[*admin.Error](err); !ok || refusal.Cause != admin.NotFound {
		t.Errorf("unknown tenant: %v", err)
	}
	if _, err := c.Pause(admin.WithActor(t.Context(), "zoë@laptop"), admin.Target{All: true}); err != nil {
		t.Fatal(err)
	}
	if edits, err := c.RuleHistory(t.Context(), admin.HistoryQuery{}); err != nil || edits[0].By != "zoë@laptop (API from 127.0.0.1)" {
		t.Errorf("history: %+v, %v", edits, err)
	}
}

func TestClientOfSomethingElse(t *testing.T) {
	page := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) })
	for _, h := range []http.Handler{page, http.NotFoundHandler(), http.RedirectHandler("/login", http.StatusFound)} {
		_, err := clientOf(t, h, "").Pause(t.Context(), admin.Target{All: true})
		if err == nil || !strings.Contains(err.Error(), "is it a Weir worker?") {
			t.Errorf("got %v", err)
		}
	}
}

func TestEveryRouteIsDocumented(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/api.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range allRoutes(t) {
		if entry := "`" + r.method + " " + strings.TrimPrefix(r.path, Prefix) + "`"; !strings.Contains(string(manual), entry) {
			t.Errorf("%s is not in docs/api.md", entry)
		}
	}
}
