package admin

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"
)

const (
	lagEvery = 10 * time.Second
	lagKept  = 24 * time.Hour
	// maxLagSamples is about as many as a chart can show.
	maxLagSamples = 360
)

// LagQuery asks for the lag that the answering worker has seen.
type LagQuery struct {
	Minutes int `query:"minutes" doc:"60 unless given. A worker keeps a day, from its own start."`
}

// LagSample is the pool's lag at one time, or the worst of each figure since the sample before.
type LagSample struct {
	At           time.Time `json:"at"`
	Source       int64     `json:"source"`
	InboxRecords int64     `json:"inbox_records"`
	ReadyTenants int64     `json:"ready_tenants"`
}

// lagLog remembers the pool's lag, in memory.
type lagLog struct {
	mu      sync.Mutex
	samples []LagSample
}

// WatchLag takes samples for LagHistory until ctx ends. While lag is unknown, it takes none.
func (s *Service) WatchLag(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(lagEvery):
		}
		readCtx, cancel := context.WithTimeout(ctx, lagEvery)
		view, err := s.view(readCtx)
		cancel()
		if lag := newOverview(view).Lag; err == nil && view.Now.Sub(lag.MeasuredAt) < staleLag {
			s.lag.add(LagSample{view.Now, lag.Source, lag.InboxRecords, lag.ReadyTenants})
		}
	}
}

func (h *lagLog) add(sample LagSample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples, sample)
	h.samples = h.samples[slices.IndexFunc(h.samples, func(s LagSample) bool { return sample.At.Sub(s.At) < lagKept }):]
}

func (s *Service) LagHistory(_ context.Context, q LagQuery) ([]LagSample, error) {
	if q.Minutes < 0 || q.Minutes > MaxMinutes {
		return nil, Invalid.errorf("minutes %d is not between 1 and %d", q.Minutes, MaxMinutes)
	}
	return s.lag.latest(time.Duration(cmp.Or(q.Minutes, 60)) * time.Minute), nil
}

// latest merges the samples of a long span, and keeps their peaks.
func (h *lagLog) latest(span time.Duration) []LagSample {
	h.mu.Lock()
	defer h.mu.Unlock()
	step, merged := span/maxLagSamples, []LagSample{}
	for _, s := range h.samples {
		switch last := len(merged) - 1; {
		case h.samples[len(h.samples)-1].At.Sub(s.At) > span:
		case last >= 0 && merged[last].At.Truncate(step).Equal(s.At.Truncate(step)):
			m := merged[last]
			merged[last] = LagSample{s.At, max(m.Source, s.Source), max(m.InboxRecords, s.InboxRecords), max(m.ReadyTenants, s.ReadyTenants)}
		default:
			merged = append(merged, s)
		}
	}
	return merged
}
