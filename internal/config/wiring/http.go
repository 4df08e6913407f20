package wiring

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/wait"
	"github.com/weir/weir/sinks"
)

// renewEvery is how often an HTTP sink's files are read. Its secrets go with every request, which is too often.
const renewEvery = time.Second

// openHTTP returns a sink that is replaced when its files change. Requests in flight finish on the old one.
func openHTTP(s *settings.Settings, log *slog.Logger) (sinks.Sink, func(), error) {
	first, err := newHTTP(s.Sink, s)
	if err != nil {
		return nil, nil, badSink(err)
	}
	var sink atomic.Pointer[sinks.HTTP]
	sink.Store(first)
	ctx, stop := context.WithCancel(context.Background())
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for last := s.Sink; wait.For(ctx, renewEvery); {
			now := s.Sink.Current()
			if sameHTTP(now, last) {
				continue
			}
			last = now
			if next, err := newHTTP(now, s); err != nil {
				log.Warn("the sink's files have changed and cannot be used, so their last good values stay", "error", err)
			} else {
				_ = sink.Swap(next).Close()
			}
		}
	})
	send := func(ctx context.Context, m sinks.Message) error { return sink.Load().Send(ctx, m) }
	return sinks.Func(send), func() {
		stop()
		renewing.Wait()
		_ = sink.Load().Close()
	}, nil
}

func newHTTP(s settings.Sink, all *settings.Settings) (*sinks.HTTP, error) {
	config := sinks.HTTPConfig{URL: string(s.Target), Header: s.Headers, TLS: s.TLS, MaxConns: all.Slots, KeepBody: all.ReceiptBody}
	config.MethodFrom, config.PathFrom, config.Outcome, config.SettleFrom = s.MethodFrom, s.PathFrom, s.Outcome, s.SettleFrom
	config.Webhooks, config.AllowNets, config.PassHeaders, config.TenantTLS = s.Webhooks, s.AllowNets, s.PassHeaders, s.TenantTLS
	for _, secret := range s.SigningSecrets {
		config.SigningSecrets = append(config.SigningSecrets, string(secret))
	}
	return sinks.NewHTTP(config)
}

// sameHTTP compares certificates by identity, since they are parsed only when a file has changed.
func sameHTTP(a, b settings.Sink) bool {
	return a.Target == b.Target && a.TLS == b.TLS && slices.Equal(a.SigningSecrets, b.SigningSecrets) && maps.EqualFunc(a.Headers, b.Headers, slices.Equal)
}
