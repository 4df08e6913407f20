package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/internal/store/storetest"
	"github.com/weir/weir/throttle"
)

// site is one worker's /metrics.
type site struct {
	testing.TB
	*Metrics
	handler http.Handler
}

var onLoopback = api.Config{Loopback: true}

func serve(t testing.TB, s store.Store, access api.Config, top int, watch ...string) site {
	log, service := slog.New(slog.DiscardHandler), admin.New(s)
	m := New(Config{
		Settings: &settings.Settings{Pool: "p", Slots: 8, Buffer: 1000, DelayMaxBytes: 5000, MetricsTop: top, MetricsTenants: watch},
		Store:    s, Admin: service, Health: health.New(log), Log: log,
	})
	t.Cleanup(m.Close)
	return site{t, m, m.Handler(api.Handler(service, access))}
}

func (s site) text(token string) string {
	r, w := httptest.NewRequest(http.MethodGet, "http://localhost/metrics", nil), httptest.NewRecorder()
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	if s.handler.ServeHTTP(w, r); w.Code != http.StatusOK {
		s.Errorf("status %d: %s", w.Code, w.Body)
	}
	return w.Body.String()
}

func (s site) families() map[string]*dto.MetricFamily {
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(s.text("")))
	if err != nil {
		s.Fatal(err)
	}
	return families
}

// want checks series written as "NAME{LABELS} VALUE", without the pool label.
func (s site) want(lines ...string) {
	s.Helper()
	text := regexp.MustCompile(`\{pool="p"\}|pool="p",|,pool="p"`).ReplaceAllString(s.text(""), "")
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			name := regexp.MustCompile(`^\w+`).FindString(line)
			s.Errorf("want %s, got %q", line, regexp.MustCompile(`(?m)^`+name+`.*`).FindAllString(text, -1))
		}
	}
}

func (s site) tenants() (names []string) {
	for _, metric := range s.families()["weir_tenant_backlog_messages"].GetMetric() {
		names = append(names, metric.Label[1].GetValue())
	}
	return names
}

func tenant(name string, received, backlog int64) store.TenantCommit {
	t := store.TenantCommit{TenantState: store.TenantState{Tenant: name}, Add: store.Counters{Received: received}}
	if backlog > 0 {
		t.Status = store.TenantStatus{Backlog: backlog, Oldest: time.Now().Add(-time.Duration(backlog) * time.Second), WaitingOn: store.WaitingOnLimit}
	}
	return t
}

// running returns a pool whose one worker leads, and owns shards 0 to 2 of 4.
func running(t *testing.T, tenants ...store.TenantCommit) (*memstore.Store, *storetest.Session) {
	s := memstore.New()
	w := storetest.Join(t, s, time.Hour, store.Lead, 0, 1, 2)
	w.Commit(store.Commit{
		Status: store.WorkerStatus{Clock: time.Now(), Lag: &store.Lag{
			At: time.Now(), Source: 70, Inbox: []store.InboxLag{{Records: 2, OldestSeconds: 0.5}, {Records: 3, OldestSeconds: 1.5}},
		}},
		Shards: []store.ShardCommit{
			{Shard: 0, ShardState: summary(store.ShardSummary{Backlog: 30, Held: 4, Bytes: 900, Ready: 2}), Tenants: tenants},
			{Shard: 1, ShardState: summary(store.ShardSummary{Backlog: 1, Held: 1, Bytes: 50, Ready: 1, Stalled: true}),
				Dead: []store.DeadLetter{{Tenant: "a", At: time.Now()}}},
		},
	})
	return s, w
}

func summary(s store.ShardSummary) store.ShardState { return store.ShardState{ShardSummary: s} }

func TestWorkerSeries(t *testing.T) {
	s := memstore.New()
	m := serve(t, s, onLoopback, 10)
	m.want(`weir_worker_sends_total{outcome="rejected"} 0`, `weir_worker_ready 1`, `weir_worker_slots 8`, `weir_worker_buffer_bytes 1000`)

	m.Sent("delivered", 20*time.Millisecond)
	m.Sent("busy", 2*time.Second)
	m.Started(-time.Second)
	m.Started(3 * time.Second)
	m.Committed(time.Second, store.Counters{Delivered: 7})
	m.cfg.Health.Report("sink", errors.New("down"))
	storetest.Join(t, m.Watch(s), time.Hour).Commit(store.Commit{Status: store.WorkerStatus{SlotsUsed: 3, BufferUsed: 400}})
	m.want(`weir_worker_sends_total{outcome="delivered"} 1`, `weir_worker_sends_total{outcome="busy"} 1`,
		`weir_worker_send_duration_seconds_bucket{le="0.025"} 1`, `weir_worker_send_duration_seconds_count 2`,
		`weir_worker_start_latency_seconds_sum 3`, `weir_worker_commit_duration_seconds_sum 1`, `weir_worker_messages_delivered_total 7`,
		`weir_worker_ready 0`, `weir_worker_slots_used 3`, `weir_worker_buffer_used_bytes 400`)
}

func TestPoolSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		acme := tenant("acme", 0, 30)
		acme.Add = store.Counters{Received: 1, Delivered: 2, Deferred: 3, Dead: 4, Dropped: 5, Lost: 6, Retried: 7, Repeats: 8, Shadowed: 9, Cost: 10}
		s, _ := running(t, acme, tenant("b", 0, 1), tenant("c", 0, 0))
		m := serve(t, s, onLoopback, 10)
		m.want(`weir_worker_store_up 1`,
			`weir_pool_messages_received_total 1`, `weir_pool_messages_delivered_total 2`, `weir_pool_messages_deferred_total 3`,
			`weir_pool_messages_dead_total 4`, `weir_pool_messages_dropped_total 5`, `weir_pool_messages_lost_total 6`,
			`weir_pool_retries_total 7`, `weir_pool_messages_repeated_total 8`, `weir_pool_messages_shadowed_total 9`,
			`weir_pool_cost_delivered_total 10`, `weir_pool_dead_letters 1`, `weir_pool_paused 0`,
			`weir_pool_backlog_messages 31`, `weir_pool_held_messages 5`, `weir_pool_backlog_bytes 950`, `weir_pool_backlog_max_bytes 5000`,
			`weir_pool_backlog_oldest_seconds 30`, `weir_pool_backlog_tenants 2`, `weir_pool_tenants 3`,
			`weir_pool_lag_source_messages 70`, `weir_pool_lag_inbox_records 5`, `weir_pool_lag_inbox_seconds 1.5`, `weir_pool_lag_slots_tenants 3`,
			`weir_pool_format 1`, `weir_pool_format_workers{format="2"} 1`,
			`weir_pool_workers 1`, `weir_pool_shards{state="owned"} 3`, `weir_pool_shards{state="unowned"} 1`, `weir_pool_shards_stalled 1`,
			`weir_tenant_messages_received_total{tenant="acme"} 1`, `weir_tenant_messages_delivered_total{tenant="acme"} 2`,
			`weir_tenant_messages_dead_total{tenant="acme"} 4`, `weir_tenant_backlog_messages{tenant="acme"} 30`,
			`weir_tenant_oldest_seconds{tenant="acme"} 30`, `weir_tenant_eta_seconds{tenant="c"} 0`, `weir_tenant_eta_exact{tenant="c"} 1`)

		if _, err := m.cfg.Admin.Pause(t.Context(), admin.Target{All: true}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(minRest)
		m.want(`weir_pool_paused 1`, `weir_tenant_waiting_on{reason="pause",tenant="acme"} 1`)
	})
}

func TestATenantCountsAsFailingAfterAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		acme := tenant("acme", 1, 1)
		acme.Status.FailingSince = time.Now()
		s, w := running(t, acme, tenant("b", 1, 1))
		m := serve(t, s, onLoopback, 10)
		m.want(`weir_pool_failing_tenants 0`)
		time.Sleep(time.Minute)
		m.want(`weir_pool_failing_tenants 1`)
		w.Store(time.Now(), store.ShardCommit{Tenants: []store.TenantCommit{tenant("acme", 0, 0)}})
		time.Sleep(minRest)
		m.want(`weir_pool_failing_tenants 0`)
	})
}

func TestLagOutlastsItsLead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, w := running(t)
		m := serve(t, s, onLoopback, 10)
		m.want(`weir_pool_lag_source_messages 70`, `weir_pool_lag_measurement_age_seconds 0`)
		w.Commit(store.Commit{Leave: true})
		time.Sleep(15 * time.Second)
		m.want(`weir_pool_lag_source_messages 70`, `weir_pool_lag_measurement_age_seconds 15`,
			`weir_pool_workers 0`, `weir_pool_backlog_messages 31`, `weir_pool_lag_slots_tenants 0`, `weir_pool_shards_stalled 0`)

		later := serve(t, s, onLoopback, 10)
		if text := later.text(""); strings.Contains(text, "weir_pool_lag_source_messages") {
			t.Error("a lag that was never measured is reported")
		}
		time.Sleep(20 * time.Second)
		later.want(`weir_pool_lag_measurement_age_seconds 20`)
	})
}

func TestStuckShards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		w := storetest.Join(t, s, 40*time.Second, store.Lead, 0, 1, 2)
		m := serve(t, s, onLoopback, 10)
		// Shard 0 reads nothing, 1 is far behind and moving, 2 gets a message just before each scrape, and 3 has no owner.
		for step := range int64(3) {
			w.Commit(store.Commit{
				Status: store.WorkerStatus{Lag: &store.Lag{At: time.Now(), Inbox: []store.InboxLag{
					{Records: 1, OldestSeconds: 500}, {Records: 900, OldestSeconds: 500}, {Records: 1, OldestSeconds: 0.25},
				}}},
				Shards: []store.ShardCommit{{Shard: 1, ShardState: summary(store.ShardSummary{InboxOffset: step, Backlog: 1e6})}},
			})
			time.Sleep(30 * time.Second)
			m.text("")
		}
		stuck := func(seconds ...float64) {
			t.Helper()
			for shard, s := range seconds {
				m.want(fmt.Sprintf(`weir_pool_shard_stuck_seconds{shard="%d"} %v`, shard, s))
			}
		}
		stuck(60, 0, 0.25, 60)

		w.Commit(store.Commit{Acquire: []int{3}, Status: store.WorkerStatus{Lag: &store.Lag{At: time.Now()}}})
		time.Sleep(30 * time.Second)
		stuck(0, 0, 0, 0)
		time.Sleep(30 * time.Second) // the owner's leases lapse
		stuck(0, 0, 0, 0)
		time.Sleep(30 * time.Second)
		stuck(30, 30, 30, 30)
	})
}

func TestWhichTenantsHaveSeries(t *testing.T) {
	const odd = "\"a\\\n} <script> я"
	for _, c := range []struct {
		top         int
		watch, want []string
	}{
		{0, nil, nil},
		{1, nil, []string{"deep"}},
		{3, nil, []string{"busy", "deep", "shallow"}},
		{1, []string{"deep", "new", odd, "new"}, []string{odd, "deep", "new"}},
		{0, []string{"busy"}, []string{"busy"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := running(t, tenant("deep", 50, 40), tenant("shallow", 2, 1), tenant("busy", 900, 0), tenant(odd, 3, 0))
			if got := serve(t, s, onLoopback, c.top, c.watch...).tenants(); !slices.Equal(got, c.want) {
				t.Errorf("top %d and %q: got %q, want %q", c.top, c.watch, got, c.want)
			}
		})
	}
}

func TestWhoSeesTenants(t *testing.T) {
	tokens := api.Config{AdminToken: "admin", ViewerToken: "viewer"}
	for _, c := range []struct {
		name   string
		access api.Config
		// guesses are wrong tokens sent before token.
		guesses int
		token   string
		sees    bool
	}{
		{"loopback", onLoopback, 0, "", true},
		{"no token on a public address", api.Config{}, 0, "", false},
		{"viewer", tokens, 0, "viewer", true},
		{"admin", tokens, 0, "admin", true},
		{"no token sent", tokens, 0, "", false},
		{"wrong token", tokens, 0, "other", false},
		{"too many wrong tokens", tokens, 30, "viewer", false},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, _ := running(t, tenant("acme", 5, 1))
			m := serve(t, s, c.access, 10, "watched")
			for range c.guesses {
				m.text("other")
			}
			text := m.text(c.token)
			for _, part := range []string{"acme", "watched", `weir_scrape_authorized{pool="p"} 1`} {
				if strings.Contains(text, part) != c.sees {
					t.Errorf("%s: sees %s: %t", c.name, part, !c.sees)
				}
			}
			if !strings.Contains(text, `weir_pool_backlog_tenants{pool="p"} 1`) {
				t.Errorf("%s: the pool's series are missing", c.name)
			}
		})
	}
}

// faulty counts reads of the totals and of the dead letters, and makes them slow or fail.
type faulty struct {
	store.Store
	totals, scans atomic.Int64
	delay         atomic.Int64
	down          atomic.Bool
}

func (f *faulty) answer(ctx context.Context) error {
	if f.down.Load() {
		return errors.New("connection refused")
	}
	select {
	case <-time.After(time.Duration(f.delay.Load())):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *faulty) Totals(ctx context.Context) (store.Counters, error) {
	f.totals.Add(1)
	if err := f.answer(ctx); err != nil {
		return store.Counters{}, err
	}
	return f.Store.Totals(ctx)
}

func (f *faulty) DeadLetters(ctx context.Context, _ store.DeadFilter, _ store.Page) ([]store.DeadLetter, int64, error) {
	f.scans.Add(1)
	return nil, 0, f.answer(ctx)
}

func TestScrapesShareReadings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := running(t)
		storetest.Join(t, s, time.Hour)
		f := &faulty{Store: s}
		f.delay.Store(int64(300 * time.Millisecond))
		m := serve(t, f, onLoopback, 10)
		m.pool.refresh(t.Context())
		for start := time.Now(); time.Since(start) < 20*time.Second; time.Sleep(time.Second) {
			var scrapes sync.WaitGroup
			for range 3 {
				scrapes.Go(func() { m.want(`weir_worker_store_up 1`, `weir_pool_dead_letters 0`) })
			}
			scrapes.Wait()
		}
		// A scan of 0.3 s is kept for 6 s by each of two workers.
		if totals, scans := f.totals.Load(), f.scans.Load(); totals < 7 || totals > 10 || scans < 3 || scans > 4 {
			t.Errorf("read the totals %d times and scanned %d times", totals, scans)
		}
	})
}

func TestStoreOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := running(t, tenant("acme", 5, 1))
		f := &faulty{Store: s}
		m := serve(t, f, onLoopback, 10)
		expect := func(when string, up bool) {
			t.Helper()
			start := time.Now()
			text := m.text("")
			if took := time.Since(start); took > patience {
				t.Errorf("%s: the scrape took %s", when, took)
			}
			if strings.Contains(text, "weir_pool_") != up || strings.Contains(text, "weir_tenant_") != up {
				t.Errorf("%s: the store's series should be there: %t", when, up)
			}
			m.want(fmt.Sprint(`weir_worker_store_up `, truth(up)), `weir_worker_slots 8`, `weir_worker_sends_total{outcome="failed"} 0`)
			time.Sleep(censusTimeout + minRest)
		}
		expect("at first", true)
		f.down.Store(true)
		expect("refused", false)
		f.down.Store(false)
		expect("back", true)
		f.delay.Store(int64(time.Hour))
		expect("slow", true)
		expect("silent", false)
		f.delay.Store(0)
		expect("back again", true)
		time.Sleep(maxAge)
		f.delay.Store(int64(time.Hour))
		m.want(`weir_worker_store_up 0`) // and Close ends the reads that this leaves running
	})
}

func TestDocsListEveryMetric(t *testing.T) {
	page, err := os.ReadFile("../../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `(weir_\\w+[^_])` \\| (\\w+) \\|([^|]*)\\|").FindAllStringSubmatch(string(page), -1) {
		documented[row[1]] = fmt.Sprint(row[2], regexp.MustCompile(`\w+`).FindAllString(row[3], -1))
	}
	synctest.Test(t, func(t *testing.T) {
		s, _ := running(t, tenant("acme", 5, 0), class("acme", "otp", 5, 0))
		limit := &throttle.Limits{{Count: 1, Period: time.Second}}
		rules := []policy.Rule{
			{Key: policy.Key{Kind: policy.Default}, Settings: policy.Settings{Limit: limit}},
			{Key: policy.Key{Kind: policy.Default, Class: "otp"}, Settings: policy.Settings{Limit: limit}},
			{Key: policy.Key{Kind: policy.Cap}, Settings: policy.Settings{Limit: limit, Concurrency: new(1)}},
		}
		if err := s.EditRules(t.Context(), "test", rules); err != nil {
			t.Fatal(err)
		}
		served := map[string]string{}
		for name, family := range serve(t, s, onLoopback, 10).families() {
			labels := map[string]string{}
			for _, label := range family.Metric[0].Label {
				labels[label.GetName()] = label.GetValue()
			}
			if labels["pool"] != "p" {
				t.Errorf("%s has no pool label", name)
			}
			if delete(labels, "pool"); strings.HasPrefix(name, "weir_") {
				served[name] = fmt.Sprint(strings.ToLower(family.GetType().String()), slices.Sorted(maps.Keys(labels)))
			}
		}
		if diff := cmp.Diff(served, documented); diff != "" {
			t.Errorf("docs/metrics.md (-served +documented):\n%s", diff)
		}
	})
}
