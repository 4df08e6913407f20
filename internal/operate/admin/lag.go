package admin

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/store"
)

const (
	lagEvery = 10 * time.Second
	// maxLagSamples is about as many as a chart can show.
	maxLagSamples = 360
)

// LagQuery asks for the pool's lag over the latest minutes.
type LagQuery struct {
	Minutes int `query:"minutes" doc:"60 unless given, 10,080 at most."`
}

// LagSample is the pool's lag at one time, or the worst of each figure since the sample before.
type LagSample struct {
	At           time.Time `json:"at"`
	Source       int64     `json:"source"`
	InboxRecords int64     `json:"inbox_records"`
	ReadyTenants int64     `json:"ready_tenants"`
}

// WatchLag stores samples for LagHistory until ctx ends. Every worker does, and the first to offer
// the sample of a time has it kept.
func (s *Service) WatchLag(ctx context.Context) {
	tick := time.NewTicker(lagEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			_ = s.sampleLag(ctx) // the chart shows a gap, and commits report a store that fails
		}
	}
}

// sampleLag stores nothing while lag is unknown.
func (s *Service) sampleLag(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lagEvery)
	defer cancel()
	view, err := s.view(ctx)
	lag := newOverview(view).Lag
	if err != nil || view.Now.Sub(lag.MeasuredAt) >= staleLag {
		return err
	}
	return s.store.PutLag(ctx, store.LagSample{
		At: view.Now.Truncate(lagEvery), Source: lag.Source, InboxRecords: lag.InboxRecords, ReadyTenants: lag.ReadyTenants,
	})
}

func (s *Service) LagHistory(ctx context.Context, q LagQuery) ([]LagSample, error) {
	if q.Minutes < 0 || q.Minutes > MaxMinutes {
		return nil, Invalid.errorf("minutes %d is not between 1 and %d", q.Minutes, MaxMinutes)
	}
	view, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	span := time.Duration(cmp.Or(q.Minutes, 60)) * time.Minute
	samples, err := s.store.LagSamples(ctx, view.Now.Add(-span), max(span/maxLagSamples, lagEvery))
	if err != nil {
		return nil, fmt.Errorf("read the history of lag: %w", err)
	}
	return mapped(samples, func(l store.LagSample) LagSample {
		return LagSample{l.At.UTC(), l.Source, l.InboxRecords, l.ReadyTenants}
	}), nil
}
