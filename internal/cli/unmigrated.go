package cli

import (
	"context"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/internal/store/postgres"
)

// storeOn returns the store that a command works on. It never updates a schema: that would change
// what the running workers use, as a side effect of looking at them.
func storeOn(ctx context.Context, db *postgres.Store) (store.Store, error) {
	if empty, err := db.Empty(ctx); err != nil || !empty {
		return db, err
	}
	return &unmigrated{Store: memstore.New(), db: db}, nil
}

// unmigrated stands for a database without Weir's tables. It reads as an empty pool, and becomes
// the database once that has them. It is not safe for concurrent use.
type unmigrated struct {
	store.Store
	db *postgres.Store
}

// View starts every report, so a command that watches sees the first worker arrive.
func (u *unmigrated) View(ctx context.Context) (store.View, error) {
	empty, err := u.db.Empty(ctx)
	if err != nil {
		return store.View{}, err
	}
	if !empty {
		u.Store = u.db
	}
	return u.Store.View(ctx)
}

// EditRules creates the tables. No other write has anything to change in an empty pool.
func (u *unmigrated) EditRules(ctx context.Context, by string, rules []policy.Rule) error {
	if u.Store != u.db {
		if _, err := u.db.Migrate(ctx); err != nil {
			return err
		}
		u.Store = u.db
	}
	return u.db.EditRules(ctx, by, rules)
}
