package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

const (
	stateColumns = `tenant, limiter, state, keep_until, backlog, held, cost, oldest, waiting_on, not_before, rate, throttle, drain_at,
		CASE WHEN failure_at = updated_at THEN failing_since END,
		CASE WHEN failure_at = updated_at THEN last_status ELSE 0 END,
		CASE WHEN failure_at = updated_at THEN blocker END`
	tenantColumns = stateColumns + `, shard, last_error, last_error_at, updated_at, waits, (counters).*`
)

func stateFields(t *store.TenantState) []any {
	st := &t.Status
	return []any{
		&t.Tenant, &t.Limiter, &t.State, optional(&t.KeepUntil), &st.Backlog, &st.Held, &st.Cost,
		optional(&st.Oldest), (*string)(&st.WaitingOn), optional(&st.NotBefore), &st.Rate, &st.Throttle, optional(&st.DrainAt),
		optional(&st.FailingSince), &st.LastStatus, (*rawText)(&st.Blocker),
	}
}

func tenantFields(t *store.Tenant) []any {
	own := []any{&t.Shard, (*rawText)(&t.LastError), optional(&t.LastErrorAt), &t.UpdatedAt, (*[]byte)(&t.Waits)}
	return slices.Concat(stateFields(&t.TenantState), own, counterFields(&t.Counters))
}

func (s *Store) LoadShard(ctx context.Context, shard int, now time.Time) (sh store.StoredShard, err error) {
	hasClasses, err := s.hasClasses(ctx)
	if err != nil {
		return sh, err
	}
	var classes []store.TenantState
	b := newBatch(beginSnapshot, noJIT, noParallel, noSeqScan)
	b.Queue(`SELECT summary, state FROM weir.shards WHERE pool = $1 AND shard = $2 AND shard >= 0`, s.pool, shard).
		QueryRow(into(&sh.ShardSummary, &sh.State))
	b.Queue(withLaterColumns(`SELECT `+stateColumns+` FROM weir.tenants`+ofShard+isAwake),
		s.pool, shard, now, store.Forever).Query(collect(&sh.Tenants, stateFields))
	if hasClasses {
		b.Queue(`SELECT `+stateColumns+`, class`+fromClasses+ofShard+isAwake,
			s.pool, shard, now, store.Forever).Query(collect(&classes, classStateFields))
		b.Queue(`SELECT EXISTS (SELECT FROM weir.classes`+ofShard+`keep_until > $3)`, s.pool, shard, now).QueryRow(into(&sh.HasClasses))
	}
	b.Queue(`SELECT number, entries FROM weir.journal WHERE pool = $1 AND shard = $2 ORDER BY number`, s.pool, shard).
		Query(collect(&sh.Journal, func(p *store.JournalPage) []any { return []any{&p.Number, &p.Entries} }))
	err = b.commit(ctx, s.db)
	sh.Tenants = append(sh.Tenants, classes...)
	slices.SortFunc(sh.Tenants, store.TenantState.Compare)
	return sh, failed("load a shard", err)
}

func (s *Store) Tenant(ctx context.Context, name string) (t store.Tenant, err error) {
	if !input.IsText(name) {
		return t, store.ErrNotFound
	}
	err = s.db.QueryRow(ctx, withLaterColumns(`SELECT `+tenantColumns+` FROM weir.tenants WHERE pool = $1 AND tenant = $2`), s.pool, name).
		Scan(tenantFields(&t)...)
	return t, failed("read a tenant", err)
}

// tenantOrders says what each order sorts by, and whether from the highest.
var tenantOrders = map[store.TenantSort]struct {
	key        string
	descending bool
}{
	store.ByName:      {`tenant`, false},
	store.ByBacklog:   {`backlog + held`, true},
	store.ByOldest:    {`coalesce(oldest, 'infinity')`, false},
	store.ByETA:       {`coalesce(drain_at, CASE WHEN backlog > 0 THEN 'infinity' ELSE '-infinity' END::timestamptz)`, true},
	store.ByRate:      {fmt.Sprintf(`CASE WHEN updated_at > now() - interval '%d ms' THEN rate ELSE 0 END`, store.RateLifetime.Milliseconds()), true},
	store.ByReceived:  {`(counters).received`, true},
	store.ByDelivered: {`(counters).delivered`, true},
	store.ByDead:      {`(counters).dead`, true},
}

func (s *Store) Tenants(ctx context.Context, q store.TenantQuery) (page []store.Tenant, total int64, err error) {
	order, ok := tenantOrders[cmp.Or(q.Sort, store.ByName)]
	if !ok {
		return nil, 0, fmt.Errorf("tenants cannot be sorted by %q", q.Sort)
	}
	if err := input.CheckPage(q.Page); err != nil || !input.IsText(q.Search) {
		return nil, 0, err
	}
	by := ` ORDER BY key, name`
	if order.descending != q.Reverse {
		by = ` ORDER BY key DESC, name`
	}
	const matches = ` FROM weir.tenants
		WHERE pool = $1 AND ($2 = '' OR strpos(coalesce(folded, tenant), $2) > 0) AND (NOT $3 OR backlog > 0)
			AND ($4::timestamptz IS NULL OR failure_at = updated_at AND failing_since <= $4)
			AND ($5::text[] IS NULL OR waiting_on = ANY ($5) AND backlog + held > 0)
			AND ($6::integer[] IS NULL OR shard = ANY ($6) AND backlog + held > 0)
			AND ($7::timestamptz IS NULL OR oldest <= $7 AND backlog + held > 0)`
	var causes []string
	for _, cause := range q.WaitingOn {
		causes = append(causes, string(cause))
	}
	args := []any{s.pool, input.Fold(q.Search), q.Waiting, nullable(q.FailingBy), causes, q.Shards, nullable(q.OldestBy)}
	b := newBatch(beginSnapshot, noJIT)
	b.Queue(withLaterColumns(`SELECT count(*)`+matches), args...).QueryRow(into(&total))
	// Sort the keys alone, and fetch whole rows only for the page.
	b.Queue(withLaterColumns(`
		SELECT `+tenantColumns+`
		FROM (SELECT `+order.key+` AS key, tenant AS name`+matches+by+` OFFSET $8 LIMIT $9) page,
			LATERAL (SELECT * FROM weir.tenants WHERE pool = $1 AND tenant = page.name OFFSET 0) t`+by),
		append(args, q.Offset, q.Limit)...).Query(collect(&page, tenantFields))
	err = b.commit(ctx, s.db)
	return page, total, failed("list tenants", err)
}
