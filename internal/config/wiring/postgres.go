package wiring

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/sinks"
)

// OpenStore returns the pool's store, and a function that closes the connections that it opened.
// It connects on first use.
func OpenStore(s *settings.Settings) (*postgres.Store, func(), error) {
	db, release := s.DB, func() {}
	if db == nil {
		var err error
		if db, err = openDatabase(s.CurrentDatabaseURL); err != nil {
			return nil, nil, fmt.Errorf("WEIR_DATABASE_URL: %w", err)
		}
		release = db.Close
	}
	store, err := postgres.Borrow(db, s.Pool)
	if err != nil {
		release()
		return nil, nil, err
	}
	return store, func() {
		store.Close()
		release()
	}, nil
}

// openDatabase has each new connection sign in as the URL, and the files that it names, say then.
// A URL that leads elsewhere is not followed, or one pool would hold connections to two databases.
func openDatabase(url func() settings.Secret) (*pgxpool.Pool, error) {
	fixed, err := postgres.NewPool(string(url()))
	if err != nil {
		return nil, err
	}
	defer fixed.Close()
	config := fixed.Config()
	prepare := config.BeforeConnect
	config.BeforeConnect = func(ctx context.Context, c *pgx.ConnConfig) error {
		if now, err := pgx.ParseConfig(string(url())); err == nil && now.Host == c.Host && now.Port == c.Port && now.Database == c.Database {
			c.User, c.Password, c.TLSConfig, c.Fallbacks = now.User, now.Password, now.TLSConfig, now.Fallbacks
		}
		return prepare(ctx, c)
	}
	return pgxpool.NewWithConfig(context.Background(), config)
}

func openPostgres(ctx context.Context, s *settings.Settings, to output) (sink sinks.BatchSink, release func(), err error) {
	db, release := s.DB, func() {}
	if to.DatabaseURL != "" {
		if db, err = openDatabase(func() settings.Secret { return to.Current().DatabaseURL }); err != nil {
			return nil, nil, to.bad(err)
		}
		release = db.Close
	}
	if err := db.Ping(ctx); err != nil {
		release()
		return nil, nil, fmt.Errorf("connect to the database of %s: %w", to.variable, err)
	}
	if sink, err = sinks.NewPostgres(ctx, db, string(to.Target)); err != nil {
		release()
		return nil, nil, to.bad(err)
	}
	return sink, release, nil
}
