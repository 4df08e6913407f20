// Package metrics serves a worker's Prometheus metrics.
//
// Series named weir_worker_* are the worker's own, and add up across workers. Those named
// weir_pool_*, weir_tenant_* and weir_class_* come from the store: every worker reports all of them,
// so none vanishes at a hand-over, and they are read with max. Names and labels are permanent.
package metrics

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/store"
)

// patience is how long a scrape waits for the store before it answers with the previous reading.
const patience = 500 * time.Millisecond

// Config is what the metrics are read from. All fields are required.
type Config struct {
	Settings *settings.Settings
	Store    store.Admin
	Admin    *admin.Service
	Health   *health.Board
	Log      *slog.Logger
}

// Metrics observes one worker and reports on its pool. It is safe for concurrent use.
type Metrics struct {
	*worker
	cfg    Config
	own    *prometheus.Registry
	pool   *cache[pool]
	census *cache[census]
}

// New starts nothing: the store is read only when a scrape asks.
func New(cfg Config) *Metrics {
	m := &Metrics{worker: newWorker(cfg), cfg: cfg, own: prometheus.NewRegistry()}
	m.pool = newCache(cfg.Log, poolTimeout, (&poolReader{Config: cfg}).read, func(time.Duration) time.Duration { return minRest })
	m.census = newCache(cfg.Log, censusTimeout, censusReader{cfg}.read, func(took time.Duration) time.Duration {
		latest, _ := m.pool.latest()
		return censusRest(took, latest)
	})
	own := m.labelled(m.own)
	own.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	own.MustRegister(m.collectors()...)
	return m
}

// Close ends the reads of the store that are under way, and waits for them.
func (m *Metrics) Close() {
	m.pool.close()
	m.census.close()
}

// Handler serves /metrics. Tenants' names are their owners' data, so their series go only to
// callers that adminAPI, the handler of the admin API, would let read. The rest goes to anyone.
func (m *Metrics) Handler(adminAPI http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		shared := prometheus.NewRegistry()
		m.labelled(shared).MustRegister(m.scrape(r.Context(), mayRead(adminAPI, r)))
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		promhttp.HandlerFor(prometheus.Gatherers{m.own, shared}, promhttp.HandlerOpts{
			ErrorHandling: promhttp.ContinueOnError,
			ErrorLog:      slog.NewLogLogger(m.cfg.Log.Handler(), slog.LevelWarn),
		}).ServeHTTP(w, r)
	})
}

func (m *Metrics) labelled(r prometheus.Registerer) prometheus.Registerer {
	return prometheus.WrapRegistererWith(prometheus.Labels{"pool": m.cfg.Settings.Pool}, r)
}

var (
	storeUp    = gauge("weir_worker_store_up", "1 if the worker could read the pool's series from the store.")
	authorized = gauge("weir_scrape_authorized", "1 if this scrape may see the series that name tenants.")
)

// scrape returns the series that depend on the store or on the caller.
func (m *Metrics) scrape(ctx context.Context, withTenants bool) samples {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var both sync.WaitGroup
	both.Go(func() { m.census.refresh(ctx) })
	m.pool.refresh(ctx)
	both.Wait()

	p, _ := m.pool.latest()
	c, censusFailed := m.census.latest()
	var out samples
	out.add(storeUp, truth(p != nil && !censusFailed))
	out.add(authorized, truth(withTenants))
	if p == nil {
		return out
	}
	p.report(&out)
	if c != nil {
		c.report(&out, withTenants)
	}
	return out
}
