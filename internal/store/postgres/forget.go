package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// ofTenant selects the rules or edits that policy.Key.IsOf does.
const ofTenant = ` WHERE pool = $1 AND name = $2 AND split_part(kind, '` + ruleClassMark + `', 1) IN ('` +
	string(policy.Tenant) + `', '` + string(policy.Pause) + `')`

// tenantTables has the minutes before the days, to which Prune may be moving them.
var tenantTables = []string{"tenant_minutes", "tenant_days", "dead_letters", "orders"}

func (s *Store) ForgetTenant(ctx context.Context, tenant string) (found bool, err error) {
	if err := message.CheckTenant(tenant); err != nil {
		return false, err
	}
	err = s.write(ctx, func(tx pgx.Tx) error {
		var inUse bool
		b := newBatch()
		remove := func(rows string) {
			b.Queue(`DELETE FROM weir.`+rows, s.pool, tenant).Exec(func(tag pgconn.CommandTag) error {
				found = found || tag.RowsAffected() > 0
				return nil
			})
		}
		s.lockVersion(b, store.SecondFormat)
		// A row that tells of a message stays, even if a commit writes it meanwhile: its next owner needs it.
		remove(`tenants WHERE pool = $1 AND tenant = $2 AND backlog + held = 0`)
		remove(`classes WHERE pool = $1 AND tenant = $2 AND backlog + held = 0`)
		for _, table := range tenantTables {
			remove(table + ` WHERE pool = $1 AND tenant = $2`)
		}
		remove(`edits` + ofTenant)
		b.Queue(`
			WITH gone AS (DELETE FROM weir.rules`+ofTenant+` AND settings IS NULL RETURNING version)
			INSERT INTO weir.rules AS r (pool, kind, name, temporary, version)
			SELECT $1, $3, '', false, max(version) FROM gone HAVING count(*) > 0
			ON CONFLICT (pool, kind, name, temporary) DO UPDATE SET version = greatest(r.version, excluded.version)`,
			s.pool, tenant, string(policy.Everything))
		b.Queue(`SELECT EXISTS (SELECT FROM weir.tenants WHERE pool = $1 AND tenant = $2) OR EXISTS (SELECT FROM weir.rules`+ofTenant+`)`,
			s.pool, tenant).QueryRow(into(&inUse))
		if err := tx.SendBatch(ctx, &b.Batch).Close(); err != nil || !inUse {
			return err
		}
		return store.ErrInUse
	})
	if older := olderWorkers(err); older != nil {
		return false, s.formats.OlderWorkers(store.SecondFormat, older)
	}
	return found && err == nil, failed("forget a tenant", err)
}
