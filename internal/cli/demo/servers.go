package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/internal/store/postgres"
)

// patience bounds each step of starting and of cleaning up.
const patience = 30 * time.Second

// openStore returns the pool's store, and a function that removes the pool once its worker has left.
func openStore(ctx context.Context, s *settings.Settings) (store.Store, func() error, error) {
	if s.DatabaseURL == "" {
		return memstore.New(), func() error { return nil }, nil
	}
	db, err := postgres.Open(string(s.DatabaseURL), s.Pool)
	if err != nil {
		return nil, nil, fmt.Errorf("WEIR_DATABASE_URL: %w", err)
	}
	migrateCtx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := db.Migrate(migrateCtx); err != nil {
		db.Close()
		return nil, nil, fmt.Errorf("%w\nWithout WEIR_DATABASE_URL the demo runs in memory", err)
	}
	return db, func() error {
		defer db.Close()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
		defer cancel()
		if err := db.DeletePool(ctx); err != nil {
			return fmt.Errorf("pool %s is left in Postgres: %w", s.Pool, err)
		}
		return nil
	}, nil
}

// startNATS starts a server on loopback. stop also removes its files.
func startNATS() (url string, stop func() error, err error) {
	dir, err := os.MkdirTemp("", "weir-demo-")
	if err != nil {
		return "", nil, fmt.Errorf("make a directory for NATS: %w", err)
	}
	nats, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, JetStream: true, StoreDir: dir,
		JetStreamMaxStore: 5 * maxStreamBytes, JetStreamMaxMemory: maxStreamBytes,
	})
	if err != nil {
		return "", nil, errors.Join(fmt.Errorf("configure NATS: %w", err), os.RemoveAll(dir))
	}
	stop = func() error {
		nats.Shutdown()
		nats.WaitForShutdown()
		return os.RemoveAll(dir)
	}
	if nats.Start(); !nats.ReadyForConnections(patience) {
		return "", nil, errors.Join(errors.New("the embedded NATS server did not start"), stop())
	}
	return nats.ClientURL(), stop, nil
}

// serve answers at addr until stop is called.
func serve(addr string, handler http.Handler) (url string, stop func(), err error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return "", nil, fmt.Errorf("start the receiver: %w", err)
	}
	web := &http.Server{Handler: handler, ReadTimeout: patience, IdleTimeout: 2 * time.Minute}
	served := make(chan struct{})
	go func() {
		defer close(served)
		_ = web.Serve(listener) // if it fails, the worker says that its sink is down
	}()
	return urlOf(listener.Addr().String()), func() {
		_ = web.Close()
		<-served
	}, nil
}

// urlOf returns the way to a listener's address from this machine.
func urlOf(addr string) string {
	if at, err := netip.ParseAddrPort(addr); err == nil && at.Addr().IsUnspecified() {
		return fmt.Sprint("http://127.0.0.1:", at.Port())
	}
	return "http://" + addr
}
