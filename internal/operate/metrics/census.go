package metrics

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

const (
	censusTimeout = 20 * time.Second
	// The workers of a pool together keep one connection busy with censuses for 1/censusShare of
	// the time, unless that would make them rest for longer than maxRest.
	censusShare = 10
	maxRest     = time.Minute
	// failingFor keeps a refusal that the next attempt mends out of the count of failing tenants.
	failingFor = time.Minute
)

// census is what takes a scan of the tenants or the dead letters to find out.
type census struct {
	known, waiting, failing, deadLetters int64
	oldestSeconds                        float64
	paused                               bool
	verdict                              admin.Verdict
	// tenants are the top few and the watch list, each once.
	tenants []admin.Tenant
	// classes are of those among them that have any.
	classes []classCensus
	caps    []admin.Cap
}

func censusRest(took time.Duration, p *pool) time.Duration {
	readers := int64(1)
	if p != nil {
		readers = max(p.workers, 1)
	}
	return min(max(took*censusShare*time.Duration(readers), minRest), maxRest)
}

type censusReader struct{ Config }

func (r censusReader) read(ctx context.Context) (*census, error) {
	c, one := new(census), admin.Page{Limit: 1}
	oldest, err := r.Admin.ListTenants(ctx, admin.TenantQuery{Waiting: true, Sort: store.ByOldest, Page: one})
	if err != nil {
		return nil, err
	}
	if c.waiting = oldest.Total; len(oldest.Tenants) > 0 {
		c.oldestSeconds = oldest.Tenants[0].OldestSeconds
	}
	failing, err := r.Admin.ListTenants(ctx, admin.TenantQuery{FailingSeconds: failingFor.Seconds(), Page: one})
	if err != nil {
		return nil, err
	}
	c.failing = failing.Total
	if _, c.deadLetters, err = r.Store.DeadLetters(ctx, store.DeadFilter{}, store.Page(one)); err != nil {
		return nil, err
	}
	byDefault, err := r.Admin.Policy(ctx, admin.PolicyQuery{})
	if err != nil {
		return nil, err
	}
	c.paused = byDefault.Paused
	if c.caps, err = r.Admin.Caps(ctx); err != nil {
		return nil, err
	}
	if c.verdict, err = r.Admin.Verdict(ctx); err != nil {
		return nil, err
	}
	if err := r.readTenants(ctx, c); err != nil {
		return nil, err
	}
	return c, r.readClasses(ctx, c)
}

func (r censusReader) readClasses(ctx context.Context, c *census) error {
	for i := range c.tenants {
		t := &c.tenants[i]
		if err := r.Admin.AddClasses(ctx, t); err != nil {
			return err
		}
		if len(t.Classes) > 0 {
			c.classes = append(c.classes, takeClasses(t))
		}
	}
	return nil
}

// readTenants ranks by backlog, and gives the places left to those that have received most. Both
// orders change slowly; one by rate would give Prometheus new series at every scrape.
func (r censusReader) readTenants(ctx context.Context, c *census) (err error) {
	top := r.Settings.MetricsTop
	page := store.Page{Limit: max(top, 1)}
	var deepest, busiest []store.Tenant
	if top > 0 && c.waiting > 0 {
		if deepest, _, err = r.Store.Tenants(ctx, store.TenantQuery{Waiting: true, Sort: store.ByBacklog, Page: page}); err != nil {
			return err
		}
	}
	if busiest, c.known, err = r.Store.Tenants(ctx, store.TenantQuery{Sort: store.ByReceived, Page: page}); err != nil {
		return err
	}
	rows := make(map[string]store.Tenant)
	for _, row := range slices.Concat(deepest, busiest) {
		if len(rows) < top {
			rows[row.Tenant] = row
		}
	}
	for _, name := range r.Settings.MetricsTenants {
		row, err := r.Store.Tenant(ctx, name)
		if errors.Is(err, store.ErrNotFound) {
			row = store.Tenant{TenantState: store.TenantState{Tenant: name}} // zeros, until its first message
		} else if err != nil {
			return err
		}
		rows[name] = row
	}
	c.tenants, err = r.Admin.Describe(ctx, slices.Collect(maps.Values(rows)))
	return err
}

var (
	knownTenants   = gauge("weir_pool_tenants", "Tenants that have had a message.")
	backlogTenants = gauge("weir_pool_backlog_tenants", "Tenants with a backlog.")
	failingTenants = gauge("weir_pool_failing_tenants", "Tenants whose messages the sink has only refused, for a minute or more.")
	backlogOldest  = gauge("weir_pool_backlog_oldest_seconds", "The age of the oldest message of a tenant with a backlog.")
	deadLetters    = gauge("weir_pool_dead_letters", "Dead letters that wait to be replayed or deleted.")
	paused         = gauge("weir_pool_paused", "1 while the whole pool is paused.")
	verdict        = gauge("weir_pool_verdict", "0 if nothing is wrong, 1 if the pool needs a look, 2 if something is wrong.")

	tenantInfo      = gauge("weir_tenant_info", "Always 1. The labels give the tenant's limit and plan.", "tenant", "limit", "plan")
	tenantWaitingOn = gauge("weir_tenant_waiting_on", "Always 1. The label says what the tenant's next message waits for.", "tenant", "reason")
	tenantReceived  = counter("weir_tenant_messages_received_total", "The tenant's messages that reached its lane.", "tenant")
	tenantDelivered = counter("weir_tenant_messages_delivered_total", "The tenant's messages that the sink took.", "tenant")
	tenantDead      = counter("weir_tenant_messages_dead_total", "The tenant's messages that became dead letters.", "tenant")
	tenantBacklog   = gauge("weir_tenant_backlog_messages", "The tenant's messages in the delay log.", "tenant")
	tenantOldest    = gauge("weir_tenant_oldest_seconds", "The age of the tenant's oldest waiting message.", "tenant")
	tenantETA       = gauge("weir_tenant_eta_seconds", "The time until the tenant's last waiting message can start.", "tenant")
	tenantETAExact  = gauge("weir_tenant_eta_exact", "1 if the tenant's ETA is within a tenth, 0 if it is only a lower bound.", "tenant")
)

func (c *census) report(out *samples, withTenants bool) {
	out.count(knownTenants, c.known)
	out.count(backlogTenants, c.waiting)
	out.count(failingTenants, c.failing)
	out.add(backlogOldest, c.oldestSeconds)
	out.count(deadLetters, c.deadLetters)
	out.add(paused, truth(c.paused))
	reportCaps(out, c.caps)
	out.count(verdict, int64(c.verdict.Level.Rank()))
	if !withTenants {
		return
	}
	for _, classes := range c.classes {
		classes.report(out)
	}
	for _, t := range c.tenants {
		out.add(tenantInfo, 1, t.Tenant, t.Limit, t.Plan)
		out.add(tenantWaitingOn, 1, t.Tenant, string(t.WaitingOn))
		out.count(tenantReceived, t.Received, t.Tenant)
		out.count(tenantDelivered, t.Delivered, t.Tenant)
		out.count(tenantDead, t.Dead, t.Tenant)
		out.count(tenantBacklog, t.Backlog, t.Tenant)
		out.add(tenantOldest, t.OldestSeconds, t.Tenant)
		reportQuotas(out, tenantRemaining, tenantResets, t.Limits, t.Tenant)
		if t.ETASeconds != nil {
			out.add(tenantETA, *t.ETASeconds, t.Tenant)
			out.add(tenantETAExact, truth(t.ETABound == admin.Exact), t.Tenant)
		}
	}
}
