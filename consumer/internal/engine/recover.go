package engine

import (
	"context"
	"fmt"

	"github.com/weir/weir/consumer/internal/quota"
	"github.com/weir/weir/internal/store"
)

// storedLane is a tenant's row, decoded.
type storedLane struct {
	tenant string
	meter  quota.Meter
	oldest instant
	laneState
}

// storedShard is all that a shard's last owner left, decoded.
type storedShard struct {
	inbox   inbox
	lanes   []storedLane
	journal journal
}

// recover takes up where the last owner's last commit left off. It runs beside the loop, and is
// false if the shard drains first.
func (sh *shard) recover() bool {
	var state storedShard
	loaded := sh.retry("state", func(ctx context.Context) (err error) {
		state, err = sh.loadState(ctx)
		return err
	})
	records := state.inbox.records
	if !loaded || !sh.ask(func() bool { sh.restore(state); return true }) {
		return false
	}
	for len(records) > 0 {
		n := 0
		for bytes := int64(0); n < len(records) && bytes < rereadBytes; n++ {
			bytes += records[n].weight
		}
		some := records[:n]
		found, ok := sh.fetch(some)
		if !ok || !sh.ask(func() bool { sh.reopen(some, found); return true }) {
			return false
		}
		records = records[n:]
	}
	return sh.ask(func() bool { sh.start(state.lanes); return true })
}

func (sh *shard) loadState(ctx context.Context) (state storedShard, err error) {
	now := sh.s.clock.now()
	stored, err := sh.s.Store.LoadShard(ctx, sh.number, now.time())
	if err != nil {
		return state, fmt.Errorf("load the shard: %w", err)
	}
	if state.inbox, err = decodeInbox(stored.State, sh.s.routing()); err != nil {
		return state, fmt.Errorf("read the shard's state: %w", err)
	}
	state.inbox.cursor = cursorOf(stored.ShardSummary)
	if state.journal, err = decodeJournal(stored.Journal, now); err != nil {
		return state, fmt.Errorf("read the shard's journal: %w", err)
	}
	state.lanes = make([]storedLane, len(stored.Tenants))
	for i, t := range stored.Tenants {
		if state.lanes[i], err = sh.decodeLane(t); err != nil {
			return state, fmt.Errorf("read the state of tenant %q: %w", t.Tenant, err)
		}
	}
	return state, nil
}

func (sh *shard) decodeLane(t store.TenantState) (storedLane, error) {
	state, err := decodeLaneState(t.State)
	if err != nil {
		return storedLane{}, err
	}
	meter, err := quota.RestoreMeter(sh.s.clock.now().time(), t.Limiter, state.prepaid, sh.s.takeoverGap())
	return storedLane{tenant: t.Tenant, meter: meter, oldest: instantOf(t.Status.Oldest), laneState: state}, err
}

func (sh *shard) restore(state storedShard) {
	sh.phase = recovering
	sh.inbox, sh.journal = state.inbox, state.journal
	sh.records = nil
	for _, stored := range state.lanes {
		l := sh.addLane(stored.tenant, stored.meter)
		l.rowHasState = true
		l.count[indexed], l.unpaged = stored.indexed, stored.indexed
		sh.count[indexed] = sh.count[indexed].plus(stored.indexed)
		l.lastIndexed, l.purgeThrough, l.notBefore = stored.lastIndexed, stored.purgeThrough, stored.notBefore
		l.inherited, l.oldestUnpaged = &stored.progress, stored.oldest
		if l.pacer != nil {
			l.pacer.Rate = stored.pace
		}
		// What was charged for a crash must be stored, or the owner after this one charges it later.
		if stored.prepaid != nil || stored.indexed.count+stored.open > 0 {
			l.markStale()
		}
	}
}

func (sh *shard) reopen(records []*openRecord, found []*contents) {
	for n, rec := range records {
		rec.seenAt = sh.s.now
		for i := range rec.open.all() {
			if c := found[n]; c == nil || i >= len(c.messages) || c.missing.has(i) {
				rec.open.remove(i)
				continue
			}
			m := found[n].messages[i]
			l := sh.lane(m.Tenant)
			if rec.firstSeq+int64(i) > l.lastIndexed {
				l.enter(rec, i, m)
				continue
			}
			// It goes before part of the backlog. The last owner had it in memory, so there is room.
			it := newItem(rec, i, m)
			l.adopt(it)
			l.early = append(l.early, it)
		}
		sh.keep(rec)
	}
}

func (sh *shard) start(lanes []storedLane) {
	for _, stored := range lanes {
		l := sh.lanes[stored.tenant]
		if sh.journal.arrears[stored.tenant] == nil {
			l.expectOpen(stored.open)
		}
		if stored.maxBacklog != l.policy.MaxBacklog {
			l.cutBacklog()
		}
	}
	for tenant, a := range sh.journal.arrears {
		if a.open > 0 {
			sh.lane(tenant).expectOpen(a.open)
		}
	}
	sh.phase, sh.recovered, sh.changed = running, true, true
	for _, l := range sh.lanes {
		sh.s.touch(l)
	}
}

// expectOpen counts as lost the messages that the last owner had open, and the inbox no longer has.
func (l *lane) expectOpen(count int64) {
	if missing := count - l.count.open().count; missing > 0 {
		l.lose(missing, "inbox")
	}
}
