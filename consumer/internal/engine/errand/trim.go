package errand

import (
	"context"
	"fmt"
	"maps"

	"github.com/weir/weir/consumer/internal/engine/trim"
	"github.com/weir/weir/internal/broker"
)

// Trim carries out a round, once the commit that it was planned with is confirmed.
func (sh *Shard) Trim(round *trim.Round, then func(trim.Result, error)) {
	spawn(sh.ctx, sh.r, sh.Part("trimming"), func(ctx context.Context) (found trim.Result, err error) {
		b := sh.r.cfg.Broker
		if round.Inbox != (broker.Position{}) {
			if err := b.Inbox().Trim(ctx, sh.number, round.Inbox); err != nil {
				return found, fmt.Errorf("trim the inbox: %w", err)
			}
		}
		floors, err := sh.floors(ctx, round)
		if err != nil {
			return found, fmt.Errorf("read the backlog index: %w", err)
		}
		for tenant, floor := range floors {
			below := broker.Position{Log: round.End.Log, Offset: min(floor, round.End.Offset)}
			if err := b.Delay().Trim(ctx, sh.number, tenant, below); err != nil {
				return found, fmt.Errorf("trim the delay log: %w", err)
			}
		}
		if found.Cut = floors[""]; round.Survey {
			found.End, found.Tenants, err = b.Delay().Survey(ctx, sh.number)
		}
		return found, wrap("survey the delay log", err)
	}, then)
}

// floors adds to the round's what the runs that are not in memory need. The prefix's is under no name.
func (sh *Shard) floors(ctx context.Context, round *trim.Round) (map[string]int64, error) {
	floors := maps.Clone(round.Floors)
	if round.Prefix {
		lowest, err := sh.r.cfg.Store.LowestRuns(ctx, sh.number, 1)
		if err != nil {
			return nil, err
		}
		if floors[""] = round.End.Offset; len(lowest) > 0 {
			floors[""] = min(round.End.Offset, lowest[0].Low)
		}
	}
	if len(round.Unpaged) == 0 {
		return floors, nil
	}
	lows, err := sh.r.cfg.Store.Floors(ctx, round.Unpaged)
	for i, low := range lows {
		lane := round.Unpaged[i].Lane()
		floors[lane] = min(floors[lane], low)
	}
	return floors, err
}
