package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store/postgres"
)

// openReports gives the pool the service behind the commands. Tests poll their reports, and a process and a
// connection for each poll would cost more than the workers do.
func (p *Pool) openReports() {
	p.t.Helper()
	name := "default"
	for _, variable := range p.Env {
		if value, ok := strings.CutPrefix(variable, "WEIR_POOL="); ok {
			name = value
		}
	}
	db, err := postgres.Open(p.DatabaseURL, name)
	Must(p.t, err)
	p.t.Cleanup(db.Close)
	p.reports = admin.New(db)
}

// awaitReport waits until the report can be read and meets the condition. It cannot be read before the first worker has
// made the tables, nor on a connection from before a restart of Postgres.
func awaitReport[T any](p *Pool, what string, read func(context.Context) (T, error), condition func(T) bool) (report T) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), 2*Patience())
	defer cancel()
	Await(p.t, what, func() (err error) {
		if report, err = read(ctx); err != nil || condition(report) {
			return err
		}
		text, err := json.Marshal(report)
		Must(p.t, err)
		return fmt.Errorf("it is %s", text)
	})
	return report
}

func whatever[T any](T) bool { return true }

// Overview is what `weir pool show` reports.
func (p *Pool) Overview() admin.Overview {
	p.t.Helper()
	return awaitReport(p, "the pool's overview", p.reports.Overview, whatever)
}

// List is what `weir tenant list` reports, up to 10,000.
func (p *Pool) List(query admin.TenantQuery) []admin.Tenant {
	p.t.Helper()
	query.Limit = admin.MaxLimit
	read := func(ctx context.Context) (admin.TenantPage, error) { return p.reports.ListTenants(ctx, query) }
	return awaitReport(p, "the list of tenants", read, whatever).Tenants
}

// AwaitTenant waits until the tenant exists and meets the condition, and returns it as it then was.
func (p *Pool) AwaitTenant(name, what string, condition func(admin.Tenant) bool) admin.Tenant {
	p.t.Helper()
	read := func(ctx context.Context) (admin.Tenant, error) {
		return p.reports.Tenant(ctx, admin.TenantName{Tenant: name})
	}
	return awaitReport(p, fmt.Sprintf("tenant %q to %s", name, what), read, condition)
}

// DeadLetters is what `weir dlq list` reports, up to 10,000.
func (p *Pool) DeadLetters() []admin.DeadLetter {
	p.t.Helper()
	return p.AwaitDead(0)
}

// AwaitDead waits until there are at least n dead letters, and returns them all.
func (p *Pool) AwaitDead(n int) []admin.DeadLetter {
	p.t.Helper()
	read := func(ctx context.Context) (admin.DeadPage, error) {
		return p.reports.ListDeadLetters(ctx, admin.DeadQuery{Page: admin.Page{Limit: admin.MaxLimit}})
	}
	enough := func(page admin.DeadPage) bool { return len(page.DeadLetters) >= n }
	return awaitReport(p, fmt.Sprint("a list of ", n, " dead letters"), read, enough).DeadLetters
}
