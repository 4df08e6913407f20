// Package consumertest tests a sink against the real worker, with no server.
//
// Broker and database are in memory, so a pool runs inside [testing/synctest], where an hour of
// limits, retries and backoff takes a moment.
package consumertest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/membroker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/sinks"
)

// Pool is a source, and one worker that reads it.
type Pool struct {
	t          testing.TB
	worker     *consumer.Worker
	source     *membroker.Cluster
	store      *countingStore
	tenantFrom string
	// stopped is closed when the worker has returned err.
	stopped chan struct{}
	err     error
}

// countingStore knows of every message from before the worker has counted it.
type countingStore struct {
	*memstore.Store
	expected atomic.Int64
}

func (s *countingStore) ReplayDeadLetters(ctx context.Context, filter store.DeadFilter) (int64, error) {
	n, err := s.Store.ReplayDeadLetters(ctx, filter)
	s.expected.Add(n)
	return n, err
}

// Start runs a worker that delivers to sink, and logs to t, until the test ends. Call it inside [synctest.Test].
//
// cfg can be the one that the program uses: its connections, its receipts and its port are left out.
// It needs no more than a DefaultLimit.
func Start(t testing.TB, cfg consumer.Config, sink sinks.Sink) *Pool {
	t.Helper()
	if sink == nil {
		t.Fatal("consumertest: the sink is nil")
	}
	cfg.HTTPAddr = "off"
	if cfg.NATSStream == "" && len(cfg.KafkaTopics) == 0 {
		cfg.NATSStream = "memory"
	}
	p := &Pool{t: t, store: &countingStore{Store: memstore.New()}, stopped: make(chan struct{})}
	var err error
	p.worker, err = consumer.New(cfg, sink, func(parts *wiring.Parts) {
		parts.Store, parts.Log = p.store, slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
		parts.Broker = func(s *settings.Settings) broker.Broker {
			p.source = membroker.New(membroker.Config{Shards: s.Shards, PerTenant: true, Leased: true})
			p.tenantFrom = s.Extract.TenantFrom()
			return p.source.Open()
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.stopped)
		p.err = p.worker.Run(t.Context())
	}()
	t.Cleanup(func() {
		if <-p.stopped; p.err != nil {
			t.Errorf("the worker stopped: %v", p.err)
		}
	})
	// Limits are measured from the first message, so the worker has to be ready for it.
	p.await(time.Minute, func() string {
		view, err := p.store.View(t.Context())
		if err != nil || view.Lead == 0 || slices.ContainsFunc(view.Shards, func(s store.ShardRow) bool { return s.Owner == 0 }) {
			return "the worker has not started"
		}
		return ""
	})
	return p
}

// Admin manages the pool.
func (p *Pool) Admin() *consumer.Admin { return p.worker.Admin() }

// Publish adds a message to the source. It takes what a producer sets: Subject or Topic, Key,
// Headers and Body. If TenantFrom names a header, as it does by default, Tenant is short for that header.
func (p *Pool) Publish(m sinks.Message) {
	p.t.Helper()
	published := message.Message{Subject: m.Subject, Topic: m.Topic, Key: bytes.Clone(m.Key), Body: bytes.Clone(m.Body)}
	if m.Tenant != "" {
		name, ok := strings.CutPrefix(p.tenantFrom, "header:")
		if !ok || strings.Contains(name, "+") {
			p.t.Fatalf("consumertest: the tenant comes from %s, so put it there and leave Tenant empty", p.tenantFrom)
		}
		published.Headers = []sinks.Header{{Name: name, Value: []byte(m.Tenant)}}
	}
	for _, h := range m.Headers {
		published.Headers = append(published.Headers, sinks.Header{Name: h.Name, Value: bytes.Clone(h.Value)})
	}
	p.store.expected.Add(1)
	p.source.Publish(0, published)
}

// Drain waits until every message that was published or replayed is delivered, dead or dropped.
// It fails the test if that takes longer than within.
func (p *Pool) Drain(within time.Duration) {
	p.t.Helper()
	p.await(within, func() string {
		totals, err := p.store.Totals(p.t.Context())
		if err != nil {
			return err.Error()
		}
		if left := p.store.expected.Load() - totals.Delivered - totals.Dead - totals.Dropped; left > 0 {
			return fmt.Sprint("messages still waiting: ", left)
		}
		return ""
	})
}

// await waits until lacking has nothing to say.
func (p *Pool) await(within time.Duration, lacking func() string) {
	p.t.Helper()
	for deadline := time.Now().Add(within); ; {
		lack := lacking()
		if lack == "" {
			return
		}
		if !time.Now().Before(deadline) {
			p.t.Fatalf("consumertest: after %v, %s", within, lack)
		}
		select {
		case <-p.stopped:
			p.t.FailNow() // the clean-up says why
		case <-time.After(min(100*time.Millisecond, time.Until(deadline))):
		}
	}
}
