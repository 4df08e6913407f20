package engine

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/saved"
	"github.com/weir/weir/consumer/internal/engine/trim"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
)

// DefaultRowRate costs Postgres about 4% of a core.
const DefaultRowRate = 1000

// saving is what a shard has yet to store.
type saving struct {
	// recovered says that the shard got as far as running, so that its state may be stored.
	recovered bool
	// changed says that the next commit has to include the shard, with changes and the dirty lanes.
	changed bool
	changes store.ShardCommit
	dirty   []*lane
	stale   leaky.Queue[*lane]
	summary store.ShardSummary
	// taken counts the sets of changes that commits have taken; stored, those confirmed.
	// No other is taken while one is pending.
	taken, stored int64
	pending       *changeSet
	// receipt is the number of the shard's last receipt.
	receipt int64
}

// laneRow is what a lane has for its tenant's row, beside its state.
type laneRow struct {
	// gained is what the next commit adds to the counters.
	gained      store.Counters
	lastError   string
	lastErrorAt when.Instant
	// hasState says that the lane was not plain when its row was written.
	hasState bool
	// stale says that markStale was called, and no commit has taken the lane since.
	stale bool
	// savedIn numbers the set of changes that last had the row, and keptUntil is the KeepUntil that it was given.
	savedIn   int64
	keptUntil when.Instant
}

// changeSet is one shard's part of a commit. It is stored whole or not at all, so that the shard's
// cursor, open messages, index and counters always agree.
type changeSet struct {
	shard *shard
	// changes is nil if there are none.
	changes *store.ShardCommit
	rows    int
	release bool
	// prepaid and trim wait for the commit to be confirmed.
	prepaid []*lane
	trim    *trim.Round
	// refusedAt is when the store first refused these changes by themselves.
	refusedAt when.Instant
}

// markDirty says that the lane has changed together with its shard, and must be in the same commit.
func (l *lane) markDirty() {
	v := &l.shard.saving
	if v.changed = true; !l.listed.dirty {
		l.listed.dirty = true
		v.dirty = append(v.dirty, l)
	}
	if l.class != "" && !l.listed.evicted {
		l.kin.root.markDirty()
	}
}

// markStale says that the lane's row should be written again, in whichever commit has room.
func (l *lane) markStale() {
	if l.row.stale = true; !l.listed.stale {
		l.listed.stale = true
		l.shard.saving.stale.Push(l)
	}
}

// rows counts what the shard's next commit has to write.
func (sh *shard) rows() int {
	v := &sh.saving
	return len(v.dirty) + len(v.changes.PutRuns) + len(v.changes.Dead)
}

// takeChanges takes all changes since the last commit, for one that has room for that many more rows.
func (sh *shard) takeChanges(room int) *changeSet {
	v, set := &sh.saving, &changeSet{shard: sh, release: sh.drained()}
	if v.pending = set; !v.recovered {
		return set
	}
	sh.answerForgets()
	if set.release {
		if sh.calls > 0 && sh.mayLend() {
			sh.lend()
		}
		sh.chooseLastRows()
	} else {
		sh.chooseRows(room)
	}
	set.rows = sh.rows()
	sh.answerPurges()
	sh.inbox.Prune()
	sh.dormancy.filter.Tidy(sh.s.now)
	set.trim = sh.planTrim()
	summary := sh.summarize()
	if !v.changed && summary == v.summary {
		return set
	}
	set.changes = new(v.changes)
	set.changes.Shard = sh.number
	set.changes.ShardState = store.ShardState{ShardSummary: summary, State: sh.inbox.Encode(saved.Routing(sh.s.cfg.Pool))}
	set.changes.Tenants = make([]store.TenantCommit, len(v.dirty))
	for i, l := range v.dirty {
		set.changes.Tenants[i] = l.save(set)
	}
	set.changes.Journal = sh.journal.Snapshot()
	v.taken++
	v.changed, v.changes, v.dirty, v.summary = false, store.ShardCommit{}, nil, summary
	return set
}

// freshen makes stale lanes dirty, until the shard has most rows to write.
func (sh *shard) freshen(most int) {
	for stale := &sh.saving.stale; stale.Len() > 0 && sh.rows() < most; {
		l := stale.Pop()
		if l.listed.stale = false; l.row.stale {
			l.row.stale = false
			l.markDirty()
		}
	}
}

// chooseRows leaves the plain lanes to the journal. Rows that can wait fill what room there is,
// and a little more, so that they never starve.
func (sh *shard) chooseRows(room int) {
	s := sh.s
	sh.freshen(max(room, sh.rows()+256))
	sh.rollUp()
	sh.saving.dirty = slices.DeleteFunc(sh.saving.dirty, func(l *lane) bool {
		if l.row.hasState || !l.plain() || !sh.journal.Note(s.now, l.name(), l.row.gained, l.queue.Count().Open()) {
			return false
		}
		l.row.gained, l.listed.dirty = store.Counters{}, false
		return true
	})
	sh.journal.Allow(s.now, float64(s.cfg.RowRate)/float64(len(s.shards)))
	for most := max(room, sh.rows()+256); sh.rows() < most; {
		name, due := sh.journal.CatchUp(s.now)
		if !due {
			return
		}
		sh.catchUp(name)
	}
}

// catchUp has the commit write a row that is behind the journal. If its lane has been evicted, one
// stands in that joins neither the shard nor a family: the tenant's other lanes may be dormant.
func (sh *shard) catchUp(name string) {
	l := sh.lanes[name]
	if l == nil {
		l = sh.newLane(name)
		l.listed.evicted = true
	}
	l.markDirty()
}

// chooseLastRows gives back what was prepaid, and adds the rows whose limiter a next owner needs at
// once. It leaves the journal's other rows to that owner if they would hold up the hand-over.
func (sh *shard) chooseLastRows() {
	s := sh.s
	for _, l := range sh.lanes {
		if l.account.Expect(0); l.account.Prepaid() {
			l.markDirty()
		}
	}
	sh.freshen(math.MaxInt)
	sh.rollUp()
	all := sh.journal.Len()*len(s.shards) <= s.commitRows()
	for name := range sh.journal.All {
		if l := sh.lanes[name]; all || l != nil && l.remembersUntil() > s.now {
			sh.catchUp(name)
		}
	}
}

// rollUp has each tenant's row count what its classes have gained, and be written with any of theirs
// that tells of a wait. It must run once for each set of changes.
func (sh *shard) rollUp() {
	for _, l := range sh.saving.dirty {
		if l.class != "" {
			row := &l.kin.root.row
			row.gained.Add(l.row.gained)
			row.hasState = row.hasState || l.row.hasState || !l.plain()
		}
	}
}

// plain reports whether, after a crash, a next owner would need only the lane's counters and how
// many messages it had open.
func (l *lane) plain() bool {
	now := l.s.now
	return l.own == saved.Own{} && l.row.lastError == "" && l.endpoint.NotBefore() <= now && l.endpoint.Failure().Since == 0 &&
		l.queue.Plain() && l.account.Plain(now.Time())
}

// save is the counterpart of shard.restore.
func (l *lane) save(set *changeSet) store.TenantCommit {
	limiter, account, err := l.account.Checkpoint(l.s.now.Time())
	if err != nil {
		l.s.end(fmt.Errorf("store the limiter of tenant %q: %w", l.tenant, err))
	}
	state := saved.Lane{Own: l.own, Queue: l.queue.Save(), Account: account, Endpoint: l.endpoint.Save(), MaxBacklog: l.policy.MaxBacklog}
	if l.excess > 0 {
		state.MaxBacklog = -1
	}
	t := store.TenantCommit{
		TenantState: store.TenantState{
			Tenant: l.tenant, Class: l.class, Limiter: limiter, State: state.Encode(l.s.keeper.Format()), KeepUntil: store.Forever, Status: l.status(),
		},
		Add: l.row.gained, LastError: l.row.lastError, LastErrorAt: l.row.lastErrorAt.Time(), Waits: l.shard.waits.take(l.name()),
	}
	t.Add.Add(l.shard.journal.Settle(l.name()))
	if account.Prepaid != nil {
		set.prepaid = append(set.prepaid, l)
	} else if t.Status.Backlog+t.Status.Held == 0 {
		t.KeepUntil = l.remembersUntil().Time()
	}
	l.row.gained, l.row.lastError, l.row.stale, l.listed.dirty = store.Counters{}, "", false, false
	l.row.hasState, l.row.savedIn, l.row.keptUntil = !l.plain(), l.shard.saving.taken+1, saved.KeptUntil(t.KeepUntil)
	return t
}

// confirm does what had to wait until the changes were stored.
func (set *changeSet) confirm() {
	sh := set.shard
	sh.saving.stored, sh.saving.pending, sh.lent.released = sh.saving.taken, nil, set.release
	if set.changes != nil {
		sh.s.buffer.Pin(-deadSize(set.changes.Dead...))
	}
	for _, l := range set.prepaid {
		l.account.Confirm()
		l.touch()
	}
	if set.trim != nil {
		sh.startTrim(set.trim)
	}
	if set.refusedAt != 0 {
		sh.s.cfg.Health.Report(sh.io.Part("commit"), nil)
		sh.touchAll()
	}
}

// refused reports whether the shard is held because the store does not take its changes.
// Whatever it sent now could not be recorded, and would be sent again.
func (sh *shard) refused() bool { return sh.saving.pending != nil && sh.saving.pending.refusedAt != 0 }

// refuse holds the shard. If it is being handed over, the changes are given up as in a crash,
// once as long has passed since its last send as would have before a takeover.
func (set *changeSet) refuse(err error) {
	sh, s := set.shard, set.shard.s
	if set.refusedAt == 0 {
		set.refusedAt = s.now
		sh.touchAll()
	}
	s.cfg.Health.Report(sh.io.Part("commit"), fmt.Errorf("the shard sends nothing until its changes are stored: %w", err))
	if !set.release && !sh.drained() || s.now.Sub(set.refusedAt) < lease.Gap(s.cfg.Info.TTL) {
		return
	}
	s.cfg.Log.Error("handing a shard over from its last commit; some messages will be delivered again", "shard", sh.number)
	s.buffer.Pin(-deadSize(set.changes.Dead...))
	if !set.release {
		sh.close()
	}
	maps.DeleteFunc(s.rules.orders, func(_ int64, o *order) bool { return o.shard == sh })
	*set = changeSet{shard: sh, release: true, refusedAt: set.refusedAt}
}
