package consumer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/internal/version"
	"github.com/weir/weir/internal/wait"
)

// startTimeout bounds one try at a step of starting.
const startTimeout = time.Minute

// worker opens what the engine needs, in order, and closes it in reverse.
type worker struct {
	wiring.Parts
	health   *health.Board
	observer engine.Observer
	database *postgres.Store
	broker   broker.Broker
	pool     store.Pool
	closers  []func()
}

func (w *worker) run(ctx context.Context) error {
	defer func() {
		for i := len(w.closers) - 1; i >= 0; i-- {
			w.closers[i]()
		}
	}()
	w.health.Note("starting", "connecting")
	if err := w.openStore(); err != nil {
		return err
	}
	if err := w.serve(); err != nil {
		return err
	}
	// The pool is defined last, so that a mistyped source is not stored as the pool's.
	for _, step := range []struct {
		part string
		try  func(context.Context) error
	}{
		{"store", w.migrate}, {"store", w.checkPool}, {"store", w.storeDefault},
		{"sink", w.openSink}, {"broker", w.openBroker}, {"store", w.definePool},
	} {
		if err := w.persist(ctx, step.part, step.try); err != nil || ctx.Err() != nil {
			return err
		}
	}
	return engine.Run(ctx, w.engineConfig())
}

// persist tries until it succeeds, ctx ends, or only an operator can help.
func (w *worker) persist(ctx context.Context, part string, try func(context.Context) error) error {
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

func (w *worker) openStore() error {
	if w.Store != nil {
		return nil
	}
	database, err := postgres.Open(string(w.Settings.DatabaseURL), w.Settings.Pool)
	if err != nil {
		return fmt.Errorf("WEIR_DATABASE_URL: %w", err)
	}
	w.Store, w.database, w.closers = database, database, append(w.closers, database.Close)
	return nil
}

func (w *worker) migrate(ctx context.Context) error {
	if w.database == nil {
		return nil
	}
	applied, err := w.database.Migrate(ctx)
	if applied > 0 {
		w.Log.Info("migrated the database", "migrations", applied)
	}
	if wiring.IsSetupError(err) {
		return fmt.Errorf("the database at WEIR_DATABASE_URL: %w", err)
	}
	return err
}

func (w *worker) openSink(ctx context.Context) error {
	if w.Sink != nil {
		return nil
	}
	sink, closeSink, err := wiring.OpenSink(ctx, w.Settings, w.Log)
	if err == nil {
		w.Sink, w.closers = sink, append(w.closers, closeSink)
	}
	return err
}

func (w *worker) openBroker(ctx context.Context) (err error) {
	if w.broker, err = wiring.OpenBroker(ctx, w.Settings, w.Log); err == nil {
		w.closers = append(w.closers, w.broker.Close)
	}
	return err
}

func (w *worker) engineConfig() engine.Config {
	s := w.Settings
	host, err := os.Hostname()
	if err != nil {
		host = "worker"
	}
	return engine.Config{
		Store: w.Store, Broker: w.broker, Sink: w.Sink, Pool: w.pool, Extract: s.Extract,
		Info:   store.WorkerInfo{Name: fmt.Sprintf("%s/%d", host, os.Getpid()), Version: version.String(), TTL: s.LeaseTTL},
		Health: w.health, Observer: w.observer, Log: w.Log,
		Slots: s.Slots, Buffer: s.Buffer, Hold: s.Hold, SinkTimeout: s.SinkTimeout, MaxAttempts: s.MaxAttempts,
		DrainTimeout: s.DrainTimeout, DelayMaxBytes: s.DelayMaxBytes, RowRate: engine.DefaultRowRate,
		Retention: store.Retention{Minutes: s.CounterRetention, DeadLetters: s.DeadLetterRetention},
	}
}

func refuse(text string) error { return &broker.SetupError{Err: errors.New(text)} }
