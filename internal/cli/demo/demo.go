// Package demo shows Weir at work: made-up tenants, the real worker, and a receiver that measures
// what arrives.
package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
	"github.com/weir/weir/throttle"
)

// Subject is where the demo's stream takes messages.
const Subject = "demo.events"

const usualAddress, anyLoopbackPort = "127.0.0.1:8080", "127.0.0.1:0"

// Demo is a running pool of one worker, with its broker and receiver.
type Demo struct {
	Pool string
	// PublishURL takes a POST of any body, after a tenant's name is appended.
	NATSURL, AdminURL, PublishURL string
	Operator                      admin.Operator
	Receiver                      *Receiver
}

// Run starts the demo, and calls watch once its traffic flows. When watch returns it removes
// everything that it made. It completes s, which holds settings.Demo.
func Run(ctx context.Context, s *settings.Settings, log *slog.Logger, watch func(context.Context, *Demo) error) (err error) {
	s.Pool = "demo-" + strings.ToLower(rand.Text()[:6])
	if s.HTTPAddr, err = chooseAddress(s.HTTPAddr, usualAddress); err != nil {
		return err
	}
	db, removePool, err := openStore(ctx, s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, removePool()) }()

	natsURL, stopNATS, err := startNATS()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopNATS()) }()
	s.NATS = settings.NATS{URL: settings.Secret(natsURL), Stream: "DEMO", DelaySubject: "weir." + s.Pool + ".delay"}
	out, err := openNATS(ctx, s.NATS, log)
	if err != nil {
		return err
	}
	defer out.close()

	d := &Demo{Pool: s.Pool, NATSURL: natsURL, AdminURL: urlOf(s.HTTPAddr), Operator: admin.New(db), Receiver: new(Receiver)}
	mux := http.NewServeMux()
	mux.Handle("POST /receive", d.Receiver)
	mux.Handle("POST /publish/{tenant...}", publishHandler(out))
	base, stopServer, err := serve(anyLoopbackPort, mux)
	if err != nil {
		return err
	}
	defer stopServer()
	d.PublishURL = base + "/publish/"

	s.Sink = settings.Sink{Kind: "http", Target: settings.Secret(base + "/receive")}
	s.Default.Limit = &throttle.Limits{{Count: Limit, Period: time.Second}}
	s.DelayMaxBytes = maxStreamBytes
	return d.run(ctx, wiring.Parts{Settings: s, Log: log, Store: db}, out, watch)
}

// run ends the worker and the traffic when watch returns, and watch when either fails.
func (d *Demo) run(ctx context.Context, parts wiring.Parts, out publisher, watch func(context.Context, *Demo) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return consumer.Run(ctx, func(p *wiring.Parts) { *p = parts }) })
	group.Go(func() error {
		defer stop()
		if !awaitOwners(ctx, parts.Store) {
			return nil
		}
		group.Go(func() error {
			play(ctx, out, parts.Log)
			return nil
		})
		return watch(ctx, d)
	})
	return group.Wait()
}

// awaitOwners keeps the worker's start out of the measured waits. It returns false if ctx ends
// first. An error of the store is the worker's too, which logs it.
func awaitOwners(ctx context.Context, db store.Store) bool {
	for wait.For(ctx, 50*time.Millisecond) {
		view, err := db.View(ctx)
		if err == nil && view.Lead != 0 && !slices.ContainsFunc(view.Shards, func(s store.ShardRow) bool { return s.Owner == 0 }) {
			return true
		}
	}
	return false
}

// chooseAddress returns a free address: the given one, else the usual one, else any on loopback.
func chooseAddress(given, usual string) (string, error) {
	listener, err := net.Listen("tcp", cmp.Or(given, usual))
	if err != nil && given == "" {
		listener, err = net.Listen("tcp", anyLoopbackPort)
	}
	if err != nil {
		return "", fmt.Errorf("WEIR_HTTP_ADDR: %w", err)
	}
	return listener.Addr().String(), listener.Close()
}
