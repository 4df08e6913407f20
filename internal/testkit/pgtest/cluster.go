package pgtest

import (
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

const installPostgres = "install the Postgres server (apt-get install postgresql, dnf install postgresql-server " +
	"or brew install postgresql@17), or set " + overrideVariable

// Cluster is a Postgres server that one test has to itself. Call its methods from that test's goroutine.
type Cluster struct {
	t testing.TB
	*daemon
}

// Start starts a cluster, which is removed when the test ends. It ignores WEIR_TEST_DATABASE_URL.
func Start(t testing.TB) *Cluster {
	t.Helper()
	c, err := newCluster()
	if err != nil {
		t.Fatal(err)
	}
	c.t = t
	t.Cleanup(c.remove)
	return c
}

// URL returns the URL of the cluster's empty database. It stays the same through Restart.
func (c *Cluster) URL() string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/postgres?sslmode=disable", c.port)
}

// Crash ends the server without a checkpoint and drops every connection. What was committed
// survives although fsync is off, since the operating system keeps running.
func (c *Cluster) Crash() { c.stop() }

// Restart crashes the server if it is running, starts it again, and waits until it has recovered.
func (c *Cluster) Restart() {
	c.t.Helper()
	c.stop()
	if err := c.start(); err != nil {
		c.t.Fatal(err)
	}
}

// RestartWith is Restart with more arguments for the server, which override its own.
func (c *Cluster) RestartWith(args ...string) { c.argv = append(c.argv, args...); c.Restart() }

func newCluster() (*Cluster, error) {
	postgres, err := findProgram("postgres", installPostgres)
	if err != nil {
		return nil, err
	}
	d, err := newDaemon(syscall.SIGQUIT)
	if err != nil {
		return nil, err
	}
	data := filepath.Join(d.dir, "data")
	initdb := d.command(filepath.Join(filepath.Dir(postgres), "initdb"), "--pgdata", data,
		"--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		d.remove()
		return nil, fmt.Errorf("initdb: %w\n%s", err, out)
	}
	err = d.startOnFreePort(func() error {
		d.argv = []string{postgres, "-D", data, "-h", "127.0.0.1", "-p", strconv.Itoa(d.port), "-k", d.dir,
			"-c", "fsync=off", "-c", "full_page_writes=off", "-c", "max_connections=200",
			"-c", "shared_buffers=64MB", "-c", "timezone=UTC"}
		d.login = "user=postgres dbname=postgres"
		return nil
	})
	if err != nil {
		d.remove()
		return nil, err
	}
	return &Cluster{daemon: d}, nil
}
