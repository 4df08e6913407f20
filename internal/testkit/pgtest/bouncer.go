package pgtest

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

const bouncerConfig = `[databases]
weir = %s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir = %s
auth_type = any
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
server_round_robin = 1
server_login_retry = 1
ignore_startup_parameters = extra_float_digits
`

// Bouncer starts PgBouncer in transaction mode in front of the database at target, and returns the
// URL to reach it by. The URL sets no query mode: coping with PgBouncer is up to the code under test.
func Bouncer(t testing.TB, target string) string {
	t.Helper()
	pgbouncer, err := findProgram("pgbouncer", "install it (apt-get, dnf or brew install pgbouncer)")
	if err != nil {
		t.Fatal(err)
	}
	db, err := pgconn.ParseConfig(target)
	if err != nil {
		t.Fatal(err)
	}
	d, err := newDaemon(syscall.SIGKILL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.remove)
	ini := filepath.Join(d.dir, "pgbouncer.ini")
	d.argv, d.login = []string{pgbouncer, ini}, "user=weir dbname=weir"
	err = d.startOnFreePort(func() error {
		// Only the server's user can enter the directory, so the password is safe in the file.
		return os.WriteFile(ini, fmt.Appendf(nil, bouncerConfig, bouncerTarget(db), d.port, d.dir), 0o644)
	})
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("postgres://%s@127.0.0.1:%d/weir?sslmode=disable", url.User(db.User), d.port)
}

func bouncerTarget(db *pgconn.Config) string {
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
	target := fmt.Sprintf("host=%s port=%d dbname=%s user=%s", quote(db.Host), db.Port, quote(db.Database), quote(db.User))
	if db.Password != "" {
		target += " password=" + quote(db.Password)
	}
	return target
}
