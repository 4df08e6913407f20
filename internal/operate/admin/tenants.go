package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// WaitingOnOwner is the one reason to wait that no worker can report: the shard has no live owner.
const WaitingOnOwner store.WaitingOn = "owner"

// A tenant has stopped once it has been quiet this long, and its rate would have given this many deliveries.
const quietAfter, missedDeliveries = 2 * time.Second, 3

// TenantName names one tenant.
type TenantName struct {
	Tenant string `query:"tenant" required:"true"`
}

// Tenant is a lane as of its owner's last commit, under the policy that applies now.
type Tenant struct {
	Tenant      string `json:"tenant"`
	Shard       int    `json:"shard"`
	Limit       string `json:"limit" doc:"Empty while no rule gives one."`
	Plan        string `json:"plan"`
	Concurrency int    `json:"concurrency"`
	Paused      bool   `json:"paused"`
	PausedBy    []Hold `json:"paused_by,omitempty" doc:"The pauses that hold it. The pool's has no name."`

	Limits []Quota `json:"limits" doc:"What is left of each of its limits, as of its owner's last commit."`

	Backlog       int64           `json:"backlog" doc:"Messages in the delay log, or on their way there."`
	Held          int64           `json:"held" doc:"Messages in memory or in flight."`
	OldestSeconds float64         `json:"oldest_seconds"`
	ETASeconds    *float64        `json:"eta_seconds" doc:"Until the last of those can start. Null if not knowable, as under a pause with no end."`
	ETABound      Bound           `json:"eta_bound,omitempty" enum:"exact,at-least" doc:"Exact is within a tenth, while the sink keeps its pace. Absent with no ETA."`
	WaitingOn     store.WaitingOn `json:"waiting_on" doc:"nothing, limit, shared-cap, pause, hours, url, sink, concurrency, slots, delay-log or owner."`
	Rate          float64         `json:"rate" doc:"Deliveries per second over the last few seconds."`
	AllowedRate   *float64        `json:"allowed_rate" doc:"Deliveries per second that its limit of the shortest period allows, at its mean cost. Null if it has none."`
	Throttle      float64         `json:"throttle" doc:"The share of its limit that an adaptive tenant is using, else 1."`
	Wait          *Wait           `json:"wait,omitempty" doc:"Absent until a message has been delivered."`

	FailingSince time.Time `json:"failing_since,omitzero" doc:"When the sink first refused a message that still waits, if it has taken none since."`
	LastStatus   int       `json:"last_status,omitempty" doc:"The HTTP status of the last such refusal."`
	Blocker      string    `json:"blocker,omitempty" doc:"The ID of a refused message that the tenant's others wait behind, to keep their order."`

	store.Counters
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	UpdatedAt   time.Time `json:"updated_at,omitzero" doc:"Absent if it has had no message."`

	Classes []Class `json:"classes,omitzero" doc:"Absent in lists. The tenant's own figures are for all its classes together."`
	Crowded bool    `json:"crowded,omitempty" doc:"It has lately had too many active classes, so that some shared the lane of the class *. Absent in lists."`
}

// TenantSorts lists the orders of tenants.
var TenantSorts = []store.TenantSort{
	store.ByBacklog, store.ByName, store.ByOldest, store.ByETA, store.ByRate, store.ByReceived, store.ByDelivered, store.ByDead,
}

// Waits lists what messages can wait on.
var Waits = []store.WaitingOn{
	store.WaitingOnLimit, store.WaitingOnCap, store.WaitingOnPause, store.WaitingOnHours, store.WaitingOnURL,
	store.WaitingOnSink, store.WaitingOnConcurrency, store.WaitingOnSlots, store.WaitingOnDelayLog, WaitingOnOwner,
}

// TenantQuery asks for a page of the tenants that have had messages.
type TenantQuery struct {
	Search         string           `query:"search" doc:"Text that the name contains, in any case."`
	Waiting        bool             `query:"waiting" doc:"Only tenants with a backlog."`
	Sort           store.TenantSort `query:"sort" doc:"backlog (unless given), name, oldest, eta, rate, received, delivered or dead. Names go from A, the rest from the most."`
	Reverse        bool             `query:"reverse"`
	Failing        bool             `query:"failing" doc:"Only tenants with a failing_since."`
	FailingSeconds float64          `query:"failing_seconds" doc:"Only tenants that have been failing for at least this long."`
	WaitingOn      store.WaitingOn  `query:"waiting_on" doc:"Only tenants whose messages wait on this."`
	Page
}

// TenantPage is part of a list of tenants.
type TenantPage struct {
	Tenants []Tenant `json:"tenants"`
	Total   int64    `json:"total" doc:"How many match."`
}

func (s *Service) Tenant(ctx context.Context, name TenantName) (Tenant, error) {
	if err := checkTenant(name.Tenant); err != nil {
		return Tenant{}, err
	}
	row, err := s.store.Tenant(ctx, name.Tenant)
	if errors.Is(err, store.ErrNotFound) {
		row, err = store.Tenant{TenantState: store.TenantState{Tenant: name.Tenant}}, s.checkHasRule(ctx, name.Tenant)
	} else if err != nil {
		err = fmt.Errorf("read tenant: %w", err)
	}
	if err != nil {
		return Tenant{}, err
	}
	tenants, err := s.describe(ctx, []store.Tenant{row})
	if err != nil {
		return Tenant{}, err
	}
	t := tenants[0]
	if err := s.AddClasses(ctx, &t); err != nil {
		return Tenant{}, err
	}
	return t, nil
}

func (s *Service) checkHasRule(ctx context.Context, tenant string) error {
	return s.withRules(ctx, func(rules *policy.Set) error {
		name := RuleName{Kind: policy.Tenant, Name: tenant}
		pause := RuleName{Kind: policy.Pause, Name: tenant}
		for _, key := range []policy.Key{name.key(false), name.key(true), pause.key(false), pause.key(true)} {
			if _, ok := rules.Get(key); ok {
				return nil
			}
		}
		if len(rules.ClassRules(policy.Tenant, tenant))+len(rules.ClassRules(policy.Pause, tenant)) > 0 {
			return nil
		}
		return NotFound.errorf("%s has had no message and has no rule; names are case-sensitive", name)
	})
}

func (s *Service) ListTenants(ctx context.Context, q TenantQuery) (TenantPage, error) {
	page, err := q.forStore()
	if err = errors.Join(err, checkSearch("search", q.Search)); err != nil {
		return TenantPage{}, err
	}
	q.Sort = cmp.Or(q.Sort, store.ByBacklog)
	if !slices.Contains(TenantSorts, q.Sort) {
		return TenantPage{}, Invalid.errorf("cannot sort by %.40q: choose one of %v", q.Sort, TenantSorts)
	}
	failingBy, err := s.failingBy(ctx, q)
	if err != nil {
		return TenantPage{}, err
	}
	selected := store.TenantQuery{Search: q.Search, Waiting: q.Waiting, FailingBy: failingBy, Sort: q.Sort, Reverse: q.Reverse, Page: page}
	if err := s.selectWait(ctx, &selected, q.WaitingOn); err != nil {
		return TenantPage{}, err
	}
	rows, total, err := s.store.Tenants(ctx, selected)
	if err != nil {
		return TenantPage{}, fmt.Errorf("list tenants: %w", err)
	}
	tenants, err := s.describe(ctx, rows)
	if err == nil {
		err = s.allowForClasses(ctx, tenants)
	}
	return TenantPage{Tenants: tenants, Total: total}, err
}

// selectWait narrows q to one cause, unless that is empty. What a row says holds only while its shard has an owner.
func (s *Service) selectWait(ctx context.Context, q *store.TenantQuery, cause store.WaitingOn) error {
	if cause == "" {
		return nil
	}
	if !slices.Contains(Waits, cause) {
		return Invalid.errorf("nothing waits on %.40q: choose one of %v", cause, Waits)
	}
	view, err := s.view(ctx)
	switch owned, unowned := shardsOf(view); cause {
	case WaitingOnOwner:
		q.Shards = unowned
	case store.WaitingOnPause:
		q.WaitingOn = []store.WaitingOn{cause}
	default:
		q.Shards, q.WaitingOn = owned, []store.WaitingOn{cause}
	}
	return err
}

// failingBy is the latest failing_since that the query selects, or zero if it selects by none.
func (s *Service) failingBy(ctx context.Context, q TenantQuery) (time.Time, error) {
	if !(q.FailingSeconds >= 0 && q.FailingSeconds <= maxTemporary.Seconds()) {
		return time.Time{}, Invalid.errorf("the time for which tenants have been failing must be between 0 and 10 years")
	}
	if !q.Failing && q.FailingSeconds == 0 {
		return time.Time{}, nil
	}
	view, err := s.view(ctx)
	if q.FailingSeconds == 0 {
		return view.Now.Add(maxTemporary), err // all, however far a worker's clock is ahead
	}
	return view.Now.Add(-time.Duration(q.FailingSeconds * float64(time.Second))), err
}

// Describe shows rows of the store as Tenant does, with one read of the pool for all of them.
func (s *Service) Describe(ctx context.Context, rows []store.Tenant) ([]Tenant, error) {
	return s.describe(ctx, rows)
}

func (s *Service) describe(ctx context.Context, rows []store.Tenant) ([]Tenant, error) {
	view, err := s.view(ctx)
	if err != nil {
		return nil, err
	}
	rivals, err := s.rivalsOf(ctx, rows)
	if err != nil {
		return nil, err
	}
	var tenants []Tenant
	err = s.withRules(ctx, func(rules *policy.Set) error {
		ahead := newOutlook(rules, view.Now, rivals)
		tenants = mapped(rows, func(row store.Tenant) Tenant {
			t := newTenant(row, rules.Resolve(row.Tenant, view.Now), view, ahead)
			t.PausedBy = holdsOf(rules, row.Tenant, view.Now)
			if t.WaitingOn == store.WaitingOnLimit && rules.HasClassRules() {
				t.WaitingOn = row.Status.WaitingOn // a pause or hours that are not the tenant's may be its largest class's
			}
			return t
		})
		return nil
	})
	return tenants, err
}

func newTenant(row store.Tenant, p *policy.Policy, view store.View, ahead outlook) Tenant {
	status := row.Status
	t := Tenant{
		Tenant: row.Tenant, Limit: limitText(p), Plan: p.Plan, Concurrency: p.Concurrency, Paused: p.Paused,
		Backlog: status.Backlog, Held: status.Held, Throttle: cmp.Or(status.Throttle, 1), Counters: row.Counters,
		FailingSince: status.FailingSince.UTC(), LastStatus: status.LastStatus, Blocker: asText(status.Blocker),
		LastError: asText(row.LastError), LastErrorAt: row.LastErrorAt.UTC(), UpdatedAt: row.UpdatedAt.UTC(),
	}
	t.AllowedRate = allowedRate(p.Limits, row.Counters)
	t.Limits = quotasOf(row.Limiter, p.Limits, view.Now)
	t.Wait = waitOf(row.Waits)
	owned, rowsBehind := false, false
	if len(view.Shards) > 0 {
		t.Shard = message.ShardOf(row.Tenant, len(view.Shards))
		_, owned = liveWorker(view, view.Shards[t.Shard].Owner)
		rowsBehind = view.Shards[t.Shard].RowsBehind
	}
	if view.Now.Sub(row.UpdatedAt) <= store.RateLifetime {
		t.Rate = status.Rate
	}
	if t.Backlog+t.Held > 0 && !status.Oldest.IsZero() {
		t.OldestSeconds = seconds(view.Now.Sub(status.Oldest))
	}
	t.WaitingOn = waitingOn(status, p.Paused, owned, p.Hours.Opens(view.Now).After(view.Now))
	t.ETASeconds, t.ETABound = ahead.eta(t, row, p)
	if t.stopped(view.Now.Sub(row.UpdatedAt), rowsBehind) {
		t.Rate = 0
	}
	return t
}

// stopped reports whether deliveries have ended since the row, of that age, gave their rate. Each
// delivery has the row written, unless the journal stands in for it. Slow calls end in waves.
func (t *Tenant) stopped(age time.Duration, rowsBehind bool) bool {
	switch t.WaitingOn {
	case store.WaitingOnPause, store.WaitingOnHours, store.WaitingOnURL, WaitingOnOwner:
		return true
	case store.WaitingOnConcurrency:
		return false
	}
	return !rowsBehind && age > quietAfter && age.Seconds()*t.Rate > missedDeliveries
}

// allowedRate is what a rate over a few seconds can be held against; a daily quota says little about that.
func allowedRate(limits throttle.Limits, c store.Counters) *float64 {
	if len(limits) == 0 {
		return nil
	}
	perSecond := func(l throttle.Limit) float64 {
		rate := float64(l.Count) / l.Period.Seconds()
		if !l.Messages && c.Cost > 0 && c.Delivered > 0 {
			rate *= float64(c.Delivered) / float64(c.Cost)
		}
		return rate
	}
	return new(perSecond(slices.MinFunc(limits, func(a, b throttle.Limit) int {
		return cmp.Or(cmp.Compare(a.Period, b.Period), cmp.Compare(perSecond(a), perSecond(b)))
	})))
}

// waitingOn corrects the owner's last word by what has happened since.
func waitingOn(status store.TenantStatus, paused, owned, closed bool) store.WaitingOn {
	switch {
	case paused:
		return store.WaitingOnPause
	case status.Backlog+status.Held == 0:
		return store.WaitingOnNothing
	case !owned:
		return WaitingOnOwner
	case closed:
		return store.WaitingOnHours
	case status.WaitingOn == store.WaitingOnPause || status.WaitingOn == store.WaitingOnHours: // ended a moment ago
		return store.WaitingOnLimit
	}
	return cmp.Or(status.WaitingOn, store.WaitingOnNothing)
}
