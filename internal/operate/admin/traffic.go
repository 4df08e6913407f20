package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/store"
)

// MaxMinutes is the longest span that Traffic returns: a week.
const MaxMinutes = 7 * 24 * 60

// TrafficQuery asks for the latest minutes of a tenant, or of the pool.
type TrafficQuery struct {
	Tenant  string `query:"tenant" doc:"The whole pool unless given."`
	Minutes int    `query:"minutes" doc:"60 unless given, 10,080 at most. The last is the current one, and incomplete."`
}

// Minute holds the counters of the minute that starts At.
type Minute struct {
	At time.Time `json:"at"`
	store.Counters
}

func (s *Service) Traffic(ctx context.Context, q TrafficQuery) ([]Minute, error) {
	if q.Minutes < 0 || q.Minutes > MaxMinutes {
		return nil, Invalid.errorf("minutes %d is not between 1 and %d", q.Minutes, MaxMinutes)
	}
	if q.Minutes == 0 {
		q.Minutes = 60
	}
	if err := checkSearch("tenant", q.Tenant); err != nil {
		return nil, err
	}
	view, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	to := view.Now.Truncate(time.Minute).Add(time.Minute)
	from := to.Add(-time.Duration(q.Minutes) * time.Minute)
	rows, err := s.store.Minutes(ctx, q.Tenant, from, to)
	if err != nil {
		return nil, fmt.Errorf("read counters: %w", err)
	}
	minutes := make([]Minute, q.Minutes)
	for i := range minutes {
		minutes[i].At = from.Add(time.Duration(i) * time.Minute)
	}
	for _, row := range rows {
		minutes[row.At.Sub(from)/time.Minute].Counters = row.Counters
	}
	return minutes, nil
}
