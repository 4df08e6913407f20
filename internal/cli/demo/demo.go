// Package demo shows Weir at work: made-up tenants, the real worker, and a receiver that measures
// what arrives.
package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/internal/cli/rulefile"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

// Subject is where the demo's stream takes messages.
const Subject = "demo.events"

const usualAddress, anyLoopbackPort = "127.0.0.1:8080", "127.0.0.1:0"

// Demo is a running pool of one worker, with its broker and receiver.
type Demo struct {
	Pool string
	// InMemory says that it uses no Postgres.
	InMemory bool
	// PublishURL takes a POST of any body, after a tenant's name is appended.
	NATSURL, AdminURL, PublishURL string
	Operator                      admin.Operator
	Receiver                      *Receiver

	scenario    *Scenario
	receiverURL string
}

// Fill puts the demo's addresses into a text of its scenario.
func (d *Demo) Fill(text string) string {
	return strings.NewReplacer("{receiver}", d.receiverURL, "{nats}", d.NATSURL).Replace(text)
}

// Run starts the demo, and calls watch once its traffic flows. When watch returns it removes
// everything that it made.
func Run(ctx context.Context, scenario *Scenario, log *slog.Logger, watch func(context.Context, *Demo) error) (err error) {
	natsURL, stopNATS, err := startNATS()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopNATS()) }()

	d := &Demo{Pool: "demo-" + strings.ToLower(rand.Text()[:6]), NATSURL: natsURL, Receiver: NewReceiver(scenario, io.Discard), scenario: scenario}
	mux := http.NewServeMux()
	mux.Handle("/", d.Receiver)
	base, stopServer, err := serve(anyLoopbackPort, mux)
	if err != nil {
		return err
	}
	defer stopServer()
	d.receiverURL, d.PublishURL = base, base+"/publish/"

	s, err := d.settings()
	if err != nil {
		return err
	}
	db, removePool, err := openStore(ctx, s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, removePool()) }()
	d.InMemory, d.AdminURL, d.Operator = s.DatabaseURL == "", urlOf(s.HTTPAddr), admin.New(db)

	if err := createReceiptStream(ctx, s, log); err != nil {
		return err
	}
	out, err := openNATS(ctx, s.NATS, log)
	if err != nil {
		return err
	}
	defer out.close()
	mux.Handle("POST /publish/{tenant...}", publishHandler(out))
	return d.run(ctx, wiring.Parts{Settings: s, Log: log, Store: db}, out, watch)
}

func (d *Demo) settings() (*settings.Settings, error) {
	own := map[string]string{
		"WEIR_POOL": d.Pool, "WEIR_NATS_URL": d.NATSURL, "WEIR_NATS_STREAM": "DEMO", "WEIR_DELAY_MAX_BYTES": strconv.Itoa(maxStreamBytes),
	}
	for name, value := range d.scenario.variables {
		own[name] = d.Fill(value)
	}
	s, err := settings.LoadDemo(own)
	if err != nil {
		return nil, err
	}
	s.HTTPAddr, err = chooseAddress(s.HTTPAddr, usualAddress)
	return s, err
}

// applyRules returns once the worker has the scenario's rules.
func (d *Demo) applyRules(ctx context.Context) error {
	if d.scenario.rules == "" {
		return nil
	}
	file, err := rulefile.Read(strings.NewReader(d.Fill(d.scenario.rules)), rulefile.YAML, time.Now())
	if err != nil {
		return err
	}
	var request admin.ApplyRules
	for _, rule := range file.Rules {
		request.Rules = append(request.Rules, admin.RuleOf(rule))
	}
	if _, err := d.Operator.ApplyRules(admin.WithActor(ctx, "the demo"), request); err != nil {
		return err
	}
	_, err = d.Operator.AwaitRules(ctx, admin.Await{})
	return err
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
		if err := d.applyRules(ctx); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("store the scenario's rules: %w", err)
		}
		group.Go(func() error {
			d.scenario.play(ctx, out, parts.Log)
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
