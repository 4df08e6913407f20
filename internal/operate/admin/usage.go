package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/store"
)

// UsageQuery asks for the tenants' counters over a span.
type UsageQuery struct {
	Since  time.Time `query:"since" doc:"24 hours before the end unless given."`
	Until  time.Time `query:"until" doc:"Now unless given."`
	ByName bool      `query:"by_name" doc:"Sort by name, which holds still between pages. Otherwise most delivered come first."`
	Page
}

// Usage holds a tenant's counters over a span.
type Usage struct {
	Tenant string `json:"tenant"`
	store.Counters
	Since time.Time `json:"since,omitzero" doc:"Where the counted span starts. It differs from what was asked if usage that old is kept only by the day, or not at all."`
	Until time.Time `json:"until,omitzero" doc:"Where the counted span ends."`
}

func (s *Service) Usage(ctx context.Context, q UsageQuery) ([]Usage, error) {
	page, err := q.forStore()
	if err != nil {
		return nil, err
	}
	view, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	end := view.Now.Truncate(time.Minute).Add(time.Minute)
	if q.Until.IsZero() {
		q.Until = end
	}
	if q.Since.IsZero() {
		q.Since = q.Until.Add(-24 * time.Hour)
	}
	if err := checkSpan(q.Since, q.Until); err != nil {
		return nil, err
	}
	kept, err := s.store.UsageKept(ctx)
	if err != nil {
		return nil, fmt.Errorf("read usage: %w", err)
	}
	from, to := wholeUnits(q.Since, q.Until, kept.MinutesFrom)
	rows, err := s.store.Usage(ctx, store.UsageQuery{From: from, To: to, ByName: q.ByName, Page: page})
	if err != nil {
		return nil, fmt.Errorf("read usage: %w", err)
	}
	if from.Before(kept.From) {
		from = roundUp(kept.From, time.Minute)
	}
	if to.After(end) && from.Before(end) {
		to = end
	}
	return mapped(rows, func(u store.Usage) Usage { return Usage{u.Tenant, u.Counters, from.UTC(), to.UTC()} }), nil
}

// wholeUnits returns the minutes that start in a span. Where those are gone, it widens the span to whole days.
func wholeUnits(since, until, minutesFrom time.Time) (from, to time.Time) {
	from, to = roundUp(since, time.Minute), roundUp(until, time.Minute)
	if from.Before(minutesFrom) {
		from = from.Truncate(store.Day)
	}
	if to.Before(minutesFrom) {
		to = roundUp(to, store.Day)
	}
	return from, to
}

func roundUp(t time.Time, unit time.Duration) time.Time { return t.Add(unit - 1).Truncate(unit) }
