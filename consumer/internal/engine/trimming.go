package engine

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/store"
)

const (
	// Rounds of trimming are trimEvery apart, or more if the broker is slow at it.
	trimEvery, trimAtLeastEvery = time.Second, 30 * time.Second
	// A draining tenant's delivered records gather for trimTenantAfter before a trim, and for a
	// second more for each trimScan messages in the worker's backlogs.
	trimTenantAfter, trimScan = 5 * time.Second, 20_000
	trimTenants               = 32
	surveyEvery               = time.Minute
)

// trimming removes what a shard no longer needs from the inbox and the delay log.
//
// A trim's bounds are taken together with a commit, and used only once that commit is confirmed.
// Nothing below them is ever needed again, by any owner, so a trim is safe however late it lands.
type trimming struct {
	// end is a place in the delay log that every append not yet indexed lies at or after.
	end broker.Position
	// untrimmed says when each tenant with delivered records is due for a trim.
	untrimmed map[string]instant
	// inboxTrimmed is the last bound used on the inbox.
	inboxTrimmed     broker.Position
	trimBusy         bool
	trimAt, surveyAt instant
	moving
}

// trim is one round, planned in the loop and carried out beside it.
type trim struct {
	inbox, end broker.Position
	// floors holds, for each tenant to trim, the least offset that its runs in memory need.
	floors map[string]int64
	// unpaged names the last run in memory of those tenants that have more.
	unpaged []store.RunKey
	// prefix asks for the shard's prefix to be cut; survey, for a look at what the log holds.
	prefix, survey bool

	// The rest is the outcome. floor is where the prefix was cut.
	floor    int64
	surveyed broker.Position
	tenants  []string
}

func (sh *shard) wantTrim(l *lane) {
	tenant := l.tenant
	if !sh.s.Broker.Delay().PerTenant() {
		tenant = ""
	}
	if _, listed := sh.untrimmed[tenant]; l.count[indexed].count == 0 {
		sh.untrimmed[tenant] = sh.s.now
	} else if !listed {
		sh.untrimmed[tenant] = sh.s.now.add(sh.s.trimPause())
	}
}

// trimPause grows with the backlog where the log is trimmed by tenant, since NATS then reads all that
// the tenant has left, and nobody else can read meanwhile. It ends once about a quarter has drained.
func (s *session) trimPause() time.Duration {
	if !s.Broker.Delay().PerTenant() {
		return trimTenantAfter
	}
	var backlog int64
	for _, sh := range s.shards {
		backlog += sh.count[indexed].count
	}
	return trimTenantAfter + time.Duration(float64(backlog)/max(trimScan, 4*s.rate.perSecond(s.now))*float64(time.Second))
}

// planTrim must be called as the shard's changes are taken for a commit. It is nil if no trim is due.
func (sh *shard) planTrim() *trim {
	now := sh.s.now
	if sh.phase != running || sh.trimBusy || now < sh.trimAt {
		return nil
	}
	t := &trim{end: sh.end, survey: now >= sh.surveyAt, floors: make(map[string]int64)}
	below := sh.cursor
	for _, rec := range sh.records {
		below.Offset = min(below.Offset, rec.offset)
	}
	if below != sh.inboxTrimmed {
		t.inbox = below
	}
	for tenant, due := range sh.untrimmed {
		if due > now || len(t.floors) == trimTenants || sh.end == (broker.Position{}) {
			continue
		}
		delete(sh.untrimmed, tenant)
		if tenant == "" {
			t.prefix = true
		} else {
			t.addTenant(tenant, sh.lanes[tenant])
		}
	}
	if t.inbox == (broker.Position{}) && len(t.floors) == 0 && !t.prefix && !t.survey {
		return nil
	}
	sh.trimBusy = true
	return t
}

func (t *trim) addTenant(tenant string, l *lane) {
	t.floors[tenant] = math.MaxInt64
	if l == nil {
		return
	}
	for _, r := range l.runs {
		t.floors[tenant] = min(t.floors[tenant], r.low())
	}
	if l.unpaged.count > 0 {
		t.unpaged = append(t.unpaged, store.RunKey{Tenant: tenant, First: l.paged})
	}
}

func (sh *shard) startTrim(t *trim) {
	s, started := sh.s, sh.s.now
	s.spawn(sh.ctx, func(ctx context.Context) func() {
		err := sh.runTrim(ctx, t)
		s.report(ctx, sh.part("trimming"), err)
		return func() {
			sh.trimBusy = false
			sh.trimAt = s.now.add(trimEvery)
			if err == nil {
				sh.trimAt = max(sh.trimAt, s.now.add(min(10*s.now.sub(started), trimAtLeastEvery)))
				sh.trimmed(t)
				return
			}
			for tenant := range t.floors {
				sh.untrimmed[tenant] = s.now
			}
			if t.prefix {
				sh.untrimmed[""] = s.now
			}
		}
	})
}

func (sh *shard) runTrim(ctx context.Context, t *trim) (err error) {
	if t.inbox != (broker.Position{}) {
		if err := sh.s.Broker.Inbox().Trim(ctx, sh.number, t.inbox); err != nil {
			return fmt.Errorf("trim the inbox: %w", err)
		}
	}
	if err := sh.findFloors(ctx, t); err != nil {
		return fmt.Errorf("read the backlog index: %w", err)
	}
	for tenant, floor := range t.floors {
		below := broker.Position{Log: t.end.Log, Offset: min(floor, t.end.Offset)}
		if err := sh.s.Broker.Delay().Trim(ctx, sh.number, tenant, below); err != nil {
			return fmt.Errorf("trim the delay log: %w", err)
		}
	}
	if t.survey {
		if t.surveyed, t.tenants, err = sh.s.Broker.Delay().Survey(ctx, sh.number); err != nil {
			return fmt.Errorf("survey the delay log: %w", err)
		}
	}
	return nil
}

// findFloors adds what the runs that are not in memory need.
func (sh *shard) findFloors(ctx context.Context, t *trim) error {
	if t.prefix {
		lowest, err := sh.s.Store.LowestRuns(ctx, sh.number, 1)
		if err != nil {
			return err
		}
		if t.floor = t.end.Offset; len(lowest) > 0 {
			t.floor = min(t.floor, lowest[0].Low)
		}
		t.floors[""] = t.floor
	}
	if len(t.unpaged) == 0 {
		return nil
	}
	floors, err := sh.s.Store.Floors(ctx, t.unpaged)
	for i, floor := range floors {
		tenant := t.unpaged[i].Tenant
		t.floors[tenant] = min(t.floors[tenant], floor)
	}
	return err
}

func (sh *shard) trimmed(t *trim) {
	if t.inbox != (broker.Position{}) {
		sh.inboxTrimmed = t.inbox
	}
	if t.prefix {
		sh.considerMove(t.floor, t.end.Offset)
	}
	// An append in flight may lie below the surveyed end; it will set a better one.
	if !t.survey || sh.appending {
		return
	}
	sh.surveyAt = sh.s.now.add(surveyEvery)
	if t.end == sh.end {
		sh.end = t.surveyed
	}
	// What an earlier owner left behind belongs to no backlog.
	for _, tenant := range t.tenants {
		if l := sh.lanes[tenant]; l == nil || l.count[indexed].count == 0 {
			sh.untrimmed[tenant] = sh.s.now
		}
	}
	if !sh.s.Broker.Delay().PerTenant() {
		sh.untrimmed[""] = sh.s.now
	}
}
