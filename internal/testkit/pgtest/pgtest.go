// Package pgtest gives tests real Postgres servers on loopback, and removes them afterwards.
package pgtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// overrideVariable names a server to use instead of the shared cluster. Its user needs CREATEDB.
const overrideVariable = "WEIR_TEST_DATABASE_URL"

// patience bounds every wait. It is long because test machines are often overloaded.
const patience = 2 * time.Minute

// shared is the cluster behind URL, started by the first call.
var shared struct {
	once    sync.Once
	cluster *Cluster
	err     error
}

// Main is the body of TestMain in a package that calls URL. It runs the tests, removes the shared
// cluster if one was started, and returns, so that the test binary exits with the tests' result.
func Main(m *testing.M) {
	m.Run()
	if shared.cluster != nil {
		shared.cluster.remove()
	}
}

// URL returns the URL of a new, empty database, which is dropped when the test ends.
func URL(t testing.TB) string {
	t.Helper()
	admin := adminURL(t)
	u, err := url.Parse(admin)
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		t.Fatalf("%s must be a postgres:// URL", overrideVariable)
	}
	name := "weir_test_" + strings.ToLower(rand.Text())
	if err := execute(admin, "CREATE DATABASE "+name+" TEMPLATE template0"); err != nil {
		t.Fatalf("create test database: %v", err)
	}
	t.Cleanup(func() {
		if err := execute(admin, "DROP DATABASE "+name+" WITH (FORCE)"); err != nil {
			t.Errorf("drop test database: %v", err)
		}
	})
	u.Path = "/" + name
	return u.String()
}

func adminURL(t testing.TB) string {
	t.Helper()
	if override := os.Getenv(overrideVariable); override != "" {
		return override
	}
	shared.once.Do(func() { shared.cluster, shared.err = newCluster() })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.cluster.URL()
}

func execute(connString, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgx.Connect(ctx, connString)
	if err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}
