package simulation

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/sinks"
)

// trapSink springs its trap before it takes any call that has message 3.
type trapSink struct {
	sinks.Sink
	trap func() error
}

type trapBatchSink struct{ trapSink }

func isTrapped(m sinks.Message) bool { return idOf(m.Body) == 3 }

func (s trapSink) Send(ctx context.Context, m sinks.Message) error {
	if isTrapped(m) {
		return s.trap()
	}
	return s.Sink.Send(ctx, m)
}

func (s trapBatchSink) SendBatch(ctx context.Context, batch []sinks.Message) (int, error) {
	if slices.ContainsFunc(batch, isTrapped) {
		return 0, s.trap()
	}
	return s.Sink.(sinks.BatchSink).SendBatch(ctx, batch)
}

func TestASinkThatPanicsFailsOneMessageAndNoOther(t *testing.T) {
	t.Parallel()
	for name, trap := range map[string]func() error{
		"panic":     func() error { panic("no such customer") },
		"exit":      func() error { runtime.Goexit(); return nil },
		"nil error": func() error { return (*sinks.BusyError)(nil) },
	} {
		for kind, batches := range map[string]bool{"one by one": false, "in batches": true} {
			t.Run(name+" "+kind, func(t *testing.T) {
				story(t, "unlimited", func(p *pool) {
					w := p.work(1)[0]
					p.send("acme", 20)
					time.Sleep(20 * time.Second)
					p.wantDelivered("acme", 19, 19)
					want(p, "repeats", p.wantInOrder("acme"), 0)
					dead := p.deadLetters()
					if len(dead) != 1 || dead[0].Attempts != 3 || !strings.Contains(dead[0].Reason, "the sink panicked") {
						t.Errorf("the dead letters are %+v", dead)
					}
					w.stop()
					want(p, "whether the log has the stack", strings.Contains(strings.Join(p.history, "\n"), "errand/call.go"), true)
				}, func(s *setup) {
					s.batches, s.engine.MaxAttempts = batches, 3
					s.rewire = func(_ *worker, cfg *engine.Config) {
						if inner := (trapSink{cfg.Sink, trap}); batches {
							cfg.Sink = trapBatchSink{inner}
						} else {
							cfg.Sink = inner
						}
					}
				})
			})
		}
	}
}
