package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/operate/metrics"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/internal/version"
	"github.com/weir/weir/internal/wait"
)

// startTimeout bounds one try at a step of starting.
const startTimeout = time.Minute

// Worker is one member of a pool. Workers share nothing, so a program can have several, of one pool or of many.
type Worker struct {
	parts   wiring.Parts
	health  *health.Board
	metrics *metrics.Metrics
	service *admin.Service
	routing sync.Mutex
	routes  map[api.Config]http.Handler
	// database is the store, if that is Postgres.
	database *postgres.Store
	migrated atomic.Bool
	// used is set by the first call of Run or Close, which then owns the rest.
	used atomic.Bool

	broker        broker.Broker
	receipts      receipt.Writer
	pool          store.Pool
	defaultStored bool
	closers       []func()
}

func newWorker(load func(settings.Need) (*settings.Settings, error), options []Option) (w *Worker, err error) {
	var p wiring.Parts
	for _, option := range options {
		option(&p)
	}
	if p.Settings == nil {
		need := settings.Worker
		switch {
		case p.Broker != nil:
			need = settings.InMemory
		case p.Sink != nil:
			need = settings.OwnSink
		}
		if p.Settings, err = load(need); err != nil {
			return nil, err
		}
	}
	if p.Log == nil {
		p.Log = p.Settings.Logger(os.Stderr)
	}
	p.Settings.LogRenewals(p.Log)
	for _, warning := range p.Settings.Warnings {
		p.Log.Warn(warning)
	}
	w = &Worker{health: health.New(p.Log), routes: map[api.Config]http.Handler{}}
	if p.Store == nil {
		database, release, err := wiring.OpenStore(p.Settings)
		if err != nil {
			return nil, err
		}
		p.Store, w.database, w.closers = database, database, []func(){release}
	}
	w.service = admin.New(p.Store).WithKeys(p.Settings.SecretsKeys)
	w.metrics = metrics.New(metrics.Config{Settings: p.Settings, Store: p.Store, Admin: w.service, Health: w.health, Log: p.Log})
	p.Store = w.metrics.Watch(p.Store)
	w.parts, w.closers = p, append(w.closers, w.metrics.Close)
	w.health.Note("starting", "connecting")
	return w, nil
}

// Admin manages the worker's pool through its database. It works from before Run until Run returns.
func (w *Worker) Admin() *Admin { return &Admin{op: w.service, prepare: w.migrate} }

// Run works until ctx ends. It then lets requests in flight finish, for up to WEIR_DRAIN_TIMEOUT,
// hands its shards over, closes what the worker opened, and returns nil. A worker runs once.
//
// It returns early only for a mistake that an operator has to mend, such as a bad setting or a
// missing stream. While a server is out of reach it keeps trying, and says so on /readyz.
func (w *Worker) Run(ctx context.Context) error {
	if w.used.Swap(true) {
		return errors.New("the worker has been run or closed before: make a new one")
	}
	defer w.release()
	if err := w.serve(); err != nil {
		return err
	}
	// The pool is defined last, so that a mistyped source is not stored as the pool's.
	for _, step := range []struct {
		part string
		try  func(context.Context) error
	}{
		{"store", w.migrate}, {"store", w.checkPool}, {"store", w.checkDefault}, {"store", w.checkKeys},
		{"sink", w.openSink}, {"receipts", w.openReceipts}, {"broker", w.openBroker}, {"store", w.definePool},
	} {
		if err := w.persist(ctx, step.part, step.try); err != nil || ctx.Err() != nil {
			return err
		}
	}
	var watching sync.WaitGroup
	watchCtx, stopWatching := context.WithCancel(ctx)
	watching.Go(func() { w.service.WatchLag(watchCtx) })
	defer watching.Wait()
	defer stopWatching()
	return engine.Run(ctx, w.engineConfig())
}

// Close releases a worker that will not be run. Once Run has been called it does nothing.
func (w *Worker) Close() {
	if !w.used.Swap(true) {
		w.release()
	}
}

func (w *Worker) release() {
	for _, release := range slices.Backward(w.closers) {
		release()
	}
	w.health.Forget("")
	w.health.Note("stopped", "not in the pool")
}

// persist tries until it succeeds, ctx ends, or only an operator can help.
func (w *Worker) persist(ctx context.Context, part string, try func(context.Context) error) error {
	for {
		tryCtx, cancel := context.WithTimeout(ctx, startTimeout)
		err := try(tryCtx)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil
		case wiring.IsSetupError(err):
			return err
		}
		if w.health.Report(part, err); err == nil {
			return nil
		}
		wait.For(ctx, time.Second)
	}
}

func (w *Worker) migrate(ctx context.Context) error {
	if w.database == nil || w.migrated.Load() {
		return nil
	}
	applied, err := w.database.Migrate(ctx)
	if w.migrated.Store(err == nil); applied > 0 {
		w.parts.Log.Info("migrated the database", "migrations", applied)
	}
	if wiring.IsSetupError(err) {
		return fmt.Errorf("the database at WEIR_DATABASE_URL: %w", err)
	}
	return err
}

func (w *Worker) openSink(ctx context.Context) error {
	if w.parts.Sink != nil {
		return nil
	}
	sink, closeSink, err := wiring.OpenSink(ctx, w.parts.Settings, w.parts.Log)
	if err == nil {
		w.parts.Sink, w.closers = sink, append(w.closers, closeSink)
	}
	return err
}

func (w *Worker) openReceipts(ctx context.Context) error {
	if w.parts.Settings.Receipts.Kind == "" {
		return nil
	}
	receipts, release, err := wiring.OpenReceipts(ctx, w.parts.Settings, w.parts.Log)
	if err == nil {
		w.receipts, w.closers = receipts, append(w.closers, release)
	}
	return err
}

func (w *Worker) openBroker(ctx context.Context) (err error) {
	if w.parts.Broker != nil {
		w.broker = w.parts.Broker(w.parts.Settings)
	} else if w.broker, err = wiring.OpenBroker(ctx, w.parts.Settings, w.parts.Log); err != nil {
		return err
	}
	w.closers = append(w.closers, w.broker.Close)
	return nil
}

func (w *Worker) engineConfig() engine.Config {
	s := w.parts.Settings
	return engine.Config{
		Store: w.unsealed(), Broker: w.broker, Sink: w.parts.Sink, Pool: w.pool, Extract: s.Extract,
		Info:   store.WorkerInfo{Name: processName(), Version: version.String(), TTL: s.LeaseTTL},
		Health: w.health, Observer: w.metrics, Log: w.parts.Log, Joined: w.storeDefault,
		Receipts: w.receipts, BusyScope: s.BusyScope, MaxCalls: s.MaxCalls,
		Slots: s.Slots, Buffer: s.Buffer, Hold: s.Hold, SinkTimeout: s.SinkTimeout, MaxAttempts: s.MaxAttempts,
		DrainTimeout: s.DrainTimeout, DelayMaxBytes: s.DelayMaxBytes, RowRate: engine.DefaultRowRate, ManyLanes: engine.DefaultManyLanes,
		NeedURL: s.Sink.Webhooks, Pack: s.Packs(w.pool.Definition),
		Retention: store.Retention{
			Minutes: s.CounterRetention, Days: s.UsageRetention, Tenants: s.TenantRetention, History: s.HistoryRetention, DeadLetters: s.DeadLetterRetention,
		},
	}
}

func processName() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s/%d", cmp.Or(host, "worker"), os.Getpid())
}

func refuse(text string) error { return &broker.SetupError{Err: errors.New(text)} }
