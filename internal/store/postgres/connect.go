package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectTimeout = 5 * time.Second
	pingTimeout    = 2 * time.Second
	// hangUpTimeout is how long an abandoned connection may take to cancel its statement.
	hangUpTimeout = 500 * time.Millisecond
)

// NewPool returns connections that work behind PgBouncer in transaction mode, and that are
// dropped when they go silent or reach a read-only server. It connects on first use.
func NewPool(url string) (*pgxpool.Pool, error) {
	cfg, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	conn := cfg.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	conn.DescriptionCacheCapacity = max(conn.DescriptionCacheCapacity, 512)
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "weir"
	}
	otherServer := func(f *pgconn.FallbackConfig) bool { return f.Host != conn.Host || f.Port != conn.Port }
	if conn.ValidateConnect == nil && slices.ContainsFunc(conn.Fallbacks, otherServer) {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	// After a failover only a new connection can reach the new primary.
	keep := conn.OnPgError
	conn.OnPgError = func(c *pgconn.PgConn, err *pgconn.PgError) bool { return err.Code != codeReadOnly && keep(c, err) }
	if cfg.PingTimeout == 0 {
		cfg.PingTimeout = pingTimeout
	}
	cfg.BeforeConnect = hangUpPromptly
	return pgxpool.NewWithConfig(context.Background(), cfg)
}

// parseURL never repeats the URL or pgx's account of it: in a malformed one, any part may be the password.
func parseURL(url string) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(url)
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("%w: %w", errBadURL, file)
	}
	// An @ in the host or database is the end of a password that was not escaped.
	if err != nil || strings.Contains(cfg.ConnConfig.Host+cfg.ConnConfig.Database, "@") {
		return nil, fmt.Errorf("%w: write postgres://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "+
			"with known options, and percent-encode any @ / ? # %% or space in the password", errBadURL)
	}
	return cfg, nil
}

// hangUpPromptly bounds the closing of a connection whose context has ended. pgx dials again to
// cancel the statement, then waits 15 s for a silent server while the connection keeps its place
// in the pool. So a dial after the connection is made starts a short clock on both sockets.
func hangUpPromptly(_ context.Context, cfg *pgx.ConnConfig) error {
	var (
		dial      = cfg.DialFunc
		socket    net.Conn
		connected bool
	)
	cfg.AfterConnect = func(context.Context, *pgconn.PgConn) error {
		connected = true
		return nil
	}
	cfg.DialFunc = func(ctx context.Context, network, addr string) (c net.Conn, err error) {
		if !connected {
			socket, err = dial(ctx, network, addr)
			return socket, err
		}
		time.AfterFunc(hangUpTimeout, func() { socket.Close() })
		ctx, cancel := context.WithTimeout(ctx, hangUpTimeout)
		defer cancel()
		if c, err = dial(ctx, network, addr); err == nil {
			time.AfterFunc(hangUpTimeout, func() { c.Close() })
		}
		return c, err
	}
	return nil
}
