package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/weir/weir/consumer"
	operate "github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/sinks"
	"github.com/weir/weir/throttle"
)

// embed returns a worker on the program's own connections, which must outlive it.
func embed(t *testing.T, cfg consumer.Config, sink sinks.Sink) (*consumer.Worker, jetstream.JetStream) {
	_, js := startServers(t)
	cfg.DB, cfg.NATS = must(pgxpool.New(t.Context(), os.Getenv("WEIR_DATABASE_URL"))), js.Conn()
	cfg.NATSStream, cfg.DefaultLimit = "MAIL", "100/s"
	w := must(consumer.New(cfg, sink, new(journal).logger()))
	t.Cleanup(func() {
		defer cfg.DB.Close()
		w.Close()
		if err := errors.Join(cfg.DB.Ping(context.Background()), cfg.NATS.Flush()); err != nil {
			t.Errorf("the program's connections: %v", err)
		}
	})
	return w, js
}

func mount(t *testing.T, w *consumer.Worker, prefix string) string {
	server := httptest.NewServer(http.StripPrefix(prefix, w.Handler()))
	t.Cleanup(server.Close)
	return server.URL + "/ops/weir"
}

func TestAdminDoesTheSameInProcessAndOverTheAPI(t *testing.T) {
	var refusing atomic.Bool
	w, js := embed(t, consumer.Config{AdminToken: "a token of some length"}, sinks.Func(func(context.Context, sinks.Message) error {
		if refusing.Load() {
			return &sinks.RejectedError{Err: errors.New("no such address")}
		}
		return nil
	}))
	ctx, url := t.Context(), mount(t, w, "/ops/weir")
	check(w.Admin().SetDefaultLimit(ctx, must(throttle.Parse("50/s")))) // the database is still empty
	stop := background(t, w.Run)

	for tenant, admin := range map[string]*consumer.Admin{"local": w.Admin(), "re/mote": must(consumer.NewAdmin(url, "a token of some length"))} {
		state := func() consumer.Tenant { return must(admin.Tenant(ctx, tenant)) }
		if _, err := admin.Tenant(ctx, tenant); !errors.Is(err, consumer.ErrNotFound) {
			t.Errorf("%s, unknown: %v", tenant, err)
		}
		check(admin.SetPlanLimit(ctx, "gold", must(throttle.Parse("9/s"))))
		for _, step := range []struct {
			do   func() error
			want string
		}{
			{func() error { return admin.SetPlan(ctx, tenant, "gold") }, "9/s gold false"},
			{func() error { return admin.SetLimit(ctx, tenant, must(throttle.Parse("7/s"))) }, "7/s gold false"},
			{func() error { return admin.SetLimit(ctx, tenant, nil) }, "unlimited gold false"},
			{func() error { return admin.Pause(ctx, tenant) }, "unlimited gold true"},
			{func() error { return admin.DeleteRule(ctx, tenant) }, "50/s  true"},
		} {
			check(step.do())
			if s := state(); fmt.Sprintf("%s %s %t", s.Limit, s.Plan, s.Paused) != step.want {
				t.Errorf("%s is %+v, want %s", tenant, s, step.want)
			}
		}
		if admin.SetLimit(ctx, tenant, throttle.Limits{{Count: -1, Period: time.Second}}) == nil || admin.Pause(ctx, "") == nil || admin.SetPlan(ctx, tenant, "tin") == nil {
			t.Errorf("%s: a wrong call has passed", tenant)
		}

		check(admin.SetTTL(ctx, tenant, 0)) // with no rule to take it from
		check(admin.SetTTL(ctx, tenant, time.Hour))
		check(admin.SetRetries(ctx, tenant, consumer.Retries{MaxAttempts: 3, PauseAfter: time.Hour}))
		check(admin.SetRetries(ctx, tenant, consumer.Retries{MaxAttempts: consumer.UnlimitedAttempts, MaxBackoff: time.Millisecond}))
		check(admin.SetCalendar(ctx, tenant, "asia/tokyo", "24/7"))
		client := must(api.NewClient(url, "a token of some length"))
		p := must(client.Policy(ctx, operate.PolicyQuery{Tenant: tenant}))
		if client.Close(); fmt.Sprint(p.MaxAttempts, p.MaxBackoffSeconds, p.PauseAfterSeconds, p.TTLSeconds) != "unlimited 1 0 3600" || p.Timezone != "Asia/Tokyo" {
			t.Errorf("%s has the policy %+v", tenant, p)
		}
		if admin.SetTTL(ctx, tenant, -time.Millisecond) == nil {
			t.Errorf("%s has a negative time to live", tenant)
		}

		refusing.Store(true)
		check(admin.Resume(ctx, tenant))
		must(js.PublishMsg(ctx, &nats.Msg{Subject: "mail", Header: nats.Header{"Tenant": {tenant}}}))
		eventually(t, "a dead letter", func() bool { s, _ := admin.Tenant(ctx, tenant); return s.Dead == 1 })
		dead := must(admin.DeadLetters(ctx, tenant, 0))
		if len(dead) != 1 || !strings.Contains(dead[0].Reason, "no such address") {
			t.Fatalf("%s has the dead letters %+v", tenant, dead)
		}
		refusing.Store(false)
		check(admin.Replay(ctx, dead[0].ID))
		eventually(t, "the replay", func() bool { return state().Delivered == 1 })
		if failing := must(admin.Failing(ctx, 0)); len(failing) > 0 || must(admin.Skip(ctx, tenant)) {
			t.Errorf("with nothing refused, %s had a message to skip, or these are failing: %v", tenant, failing)
		}
	}
	if err := must(consumer.NewAdmin(url, "wrong")).Pause(ctx, "local"); !strings.Contains(fmt.Sprint(err), "token") {
		t.Errorf("with a wrong token: %v", err)
	}
	stop()
	if err := w.Run(ctx); err == nil {
		t.Error("the worker has run twice")
	}
}

func TestTheHandlerWorksUnderAPrefix(t *testing.T) {
	w, _ := embed(t, consumer.Config{Pool: "mail"}, discard)
	url := mount(t, w, "/ops/weir")
	if got := get(t, url+"/readyz", ""); got.status != http.StatusServiceUnavailable {
		t.Errorf("before Run: %+v", got)
	}
	stop := background(t, w.Run)
	eventually(t, "readiness", func() bool { return get(t, url+"/readyz", "").status == http.StatusOK })

	page := get(t, url, "").body
	links := regexp.MustCompile(`(?:href|src)="([^"]+)"`).FindAllStringSubmatch(page, -1)
	if len(links) == 0 {
		t.Fatalf("the dashboard is %q", page)
	}
	paths := map[string]string{
		"healthz": "ok", "api/v1/session": `"pool":"mail"`, "metrics": `weir_scrape_authorized{pool="mail"} 1`, "index.html": page,
		"debug/pprof/heap": "\x1f\x8b",
	}
	for _, link := range links {
		paths[link[1]] = ""
	}
	for _, base := range []string{url, mount(t, w, "/ops/weir/")} {
		for path, want := range paths {
			if got := get(t, base+"/"+path, ""); got.status != http.StatusOK || !strings.Contains(got.body, want) || path[0] == '/' {
				t.Errorf("%s: %d %.200q", path, got.status, got.body)
			}
		}
	}
	stop()
	if got := get(t, url+"/readyz", ""); got.status != http.StatusServiceUnavailable {
		t.Errorf("after Run: %+v", got)
	}
}

func TestWithoutATokenTheHandlerServesOnlyLoopback(t *testing.T) {
	w, _ := embed(t, consumer.Config{}, discard)
	loopback, public := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)}
	for _, c := range []struct {
		local  net.Addr
		header string
		want   int
	}{{loopback, "Accept-Language", 200}, {loopback, "X-Forwarded-For", 403}, {loopback, "Forwarded", 403}, {loopback, "X-Real-IP", 403}, {public, "Accept-Language", 403}, {nil, "Accept-Language", 403}} {
		// The request stays in memory: only its context names an address.
		r := httptest.NewRequestWithContext(context.WithValue(t.Context(), http.LocalAddrContextKey, c.local), http.MethodGet, "http://localhost/api/v1/session", nil)
		r.Header.Set(c.header, "x")
		answer := httptest.NewRecorder()
		if w.Handler().ServeHTTP(answer, r); answer.Code != c.want {
			t.Errorf("at %v with %s: %d", c.local, c.header, answer.Code)
		}
	}
}

func TestTheServerCanBeOff(t *testing.T) {
	startServers(t)
	t.Setenv("WEIR_HTTP_ADDR", "Off")
	if log := join(t, consumer.WithSink(discard)).String(); strings.Contains(log, "listening") {
		t.Error(log)
	}
}

func TestAWorkerThatNeverRunsCanBeClosed(t *testing.T) {
	server, js := startServers(t)
	js.Conn().Close()
	before := goleak.IgnoreCurrent()
	w := must(consumer.New(must(consumer.ConfigFromEnv()), discard))
	check(w.Admin().Pause(t.Context(), "acme"))
	w.Close()
	wantNoLeak(t, server, before)
}
