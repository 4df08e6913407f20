package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// The keys of runs and rules are those of the first release, whose statements name them. So a class
// is stored inside their columns.
const (
	// ruleClassMark follows a rule's kind. The first release then sees a kind that it does not know,
	// and never a tenant's own rule.
	ruleClassMark = ":"
	// classedRun is added to the first of a run that has a class. Any text may be a tenant's name,
	// so nothing in the name could tell the two apart. Queries stay on their side of it with sameSide.
	classedRun = 1 << 62
	sameSide   = ` | ((1::bigint << 62) - 1)`
)

// laneOf is a run's stored tenant. With a class it is the length of the tenant, a colon, and both names.
func laneOf(k store.RunKey) string {
	if k.Class == "" {
		return k.Tenant
	}
	return strconv.Itoa(len(k.Tenant)) + ":" + k.Tenant + k.Class
}

func firstOf(k store.RunKey) int64 {
	if k.Class == "" {
		return k.First
	}
	return k.First | classedRun
}

// storedFirst scans a run's first, and then undoes laneOf and firstOf. The tenant is scanned before it.
type storedFirst store.RunKey

func (k *storedFirst) ScanInt64(v pgtype.Int8) error {
	if k.First, k.Class = v.Int64&^classedRun, ""; k.First == v.Int64 {
		return nil
	}
	length, names, _ := strings.Cut(k.Tenant, ":")
	n, err := strconv.Atoi(length)
	if err != nil || n < 0 || n > len(names) {
		return fmt.Errorf("%q names no tenant and class", k.Tenant)
	}
	k.Tenant, k.Class = names[:n], names[n:]
	return nil
}

func kindOf(k policy.Key) string {
	if k.Class == "" {
		return string(k.Kind)
	}
	return string(k.Kind) + ruleClassMark + k.Class
}

// storedKind scans what kindOf made.
type storedKind policy.Key

func (k *storedKind) ScanText(v pgtype.Text) error {
	kind, class, _ := strings.Cut(v.String, ruleClassMark)
	k.Kind, k.Class = policy.Kind(kind), class
	return nil
}

func kindField(k *policy.Key) *storedKind { return (*storedKind)(k) }

const (
	// fromClasses has the columns of weir.tenants. Every commit of a class says whether it is failing.
	fromClasses = ` FROM (SELECT *, updated_at AS failure_at, NULL::bytea AS waits FROM weir.classes) c`
	// idleClass is the condition under which Prune removes a class that has not changed for long.
	idleClass = `backlog + held = 0 AND coalesce(keep_until, '-infinity') < now() - $2::interval`
	// unlistedClass is an idle class that Classes would not return, as when a rule reads an id for the class.
	unlistedClass = idleClass + ` AND ctid = ANY (ARRAY(
		SELECT ctid FROM (
			SELECT ctid, backlog, held, keep_until, row_number() OVER (PARTITION BY tenant ORDER BY ` + listedFirst + `) AS place
			FROM weir.classes WHERE pool = $1) c
		WHERE place > %d AND ` + idleClass + ` LIMIT $3))`
	listedFirst = `backlog + held = 0, updated_at DESC, class`
)

// hasClasses is false on a schema that a command meets before any new worker has migrated it.
func (s *Store) hasClasses(ctx context.Context) (has bool, err error) {
	err = s.db.QueryRow(ctx, `SELECT to_regclass('weir.classes') IS NOT NULL`).Scan(&has)
	return has, failed("read the schema", err)
}

func (s *Store) pruneClasses(ctx context.Context) error {
	if has, err := s.hasClasses(ctx); !has {
		return err
	}
	old := expiry{table: "classes", time: "updated_at", condition: idleClass, age: input.ClassLifetime}
	unlisted := expiry{table: "classes", time: "updated_at", condition: fmt.Sprintf(unlistedClass, store.MaxClasses), age: input.UnlistedClassLifetime}
	return failed("prune classes", errors.Join(s.prune(ctx, old), s.prune(ctx, unlisted)))
}

func classStateFields(t *store.TenantState) []any { return append(stateFields(t), &t.Class) }

func (s *Store) Classes(ctx context.Context, tenant string) (classes []store.Tenant, err error) {
	if has, err := s.hasClasses(ctx); !has || !input.IsText(tenant) {
		return nil, err
	}
	b := newBatch(beginSnapshot, useIndexes)
	b.Queue(`SELECT `+tenantColumns+`, class FROM (SELECT *`+fromClasses+` WHERE pool = $1 AND tenant = $2
		ORDER BY `+listedFirst+` LIMIT $3) c ORDER BY class`, s.pool, tenant, store.MaxClasses).
		Query(collect(&classes, func(t *store.Tenant) []any { return append(tenantFields(t), &t.Class) }))
	err = b.commit(ctx, s.db)
	return classes, failed("read a tenant's classes", err)
}

// gatherRows lists the commits of whole tenants, or those of classes.
func gatherRows(c *store.Commit, classes bool) (rows []*store.TenantCommit, shards []int32) {
	for i := range c.Shards {
		for j := range c.Shards[i].Tenants {
			if t := &c.Shards[i].Tenants[j]; (t.Class != "") == classes {
				rows, shards = append(rows, t), append(shards, int32(c.Shards[i].Shard))
			}
		}
	}
	return rows, shards
}

func (st *statement) putClasses(c *store.Commit) {
	type row = *store.TenantCommit
	ts, shards := gatherRows(c, true)
	if len(ts) == 0 {
		return
	}
	st.call("put_classes", slices.Concat([]any{
		c.Status.Clock, addsOf(ts),
		column(ts, func(t row) string { return t.Tenant }),
		column(ts, func(t row) string { return t.Class }),
		shards,
	}, stateArrays(ts), failureArrays(ts))...)
}
