// Package upgrade runs the released binary, built from Git's history, in one pool with today's.
package upgrade

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/integration/internal/rig"
)

// release is the commit that pools are upgraded from. Its binary reports this as its version.
const release = "0626126"

func TestMain(m *testing.M) {
	// The tests mostly wait, so all of them fit on any machine. The command line overrides this.
	if err := flag.Set("test.parallel", "3"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

var building sync.Mutex

// released returns the release's binary. It is built once, and kept in the user's cache.
func released(t *testing.T) string {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	cache, err := os.UserCacheDir()
	rig.Must(t, err)
	cache = filepath.Join(cache, "weir-test")
	binary := filepath.Join(cache, "weir-"+release)
	if _, err := os.Stat(binary); err == nil {
		return binary
	}

	rig.Must(t, os.MkdirAll(cache, 0o755))
	source, err := os.MkdirTemp(cache, "source-")
	rig.Must(t, err)
	defer os.RemoveAll(source)
	run := func(dir, purpose string, command ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("cannot %s: %s: %v\n%s", purpose, strings.Join(command, " "), err, out)
		}
	}
	run("../..", "find commit "+release+", which needs a clone with its whole history (git fetch --unshallow)",
		"git", "archive", "--output", filepath.Join(source, "source.tar"), release)
	run(source, "unpack the release", "tar", "xf", "source.tar")
	run(source, "build the release", "go", "build", "-race=false", "-buildvcs=false", "-o", "weir",
		"-ldflags", "-X github.com/weir/weir/internal/version.release="+release, "./cmd/weir")
	rig.Must(t, os.Rename(filepath.Join(source, "weir"), binary))
	return binary
}

// pool starts workers and runs commands with today's binary, unless it is asked for the release's.
type pool struct {
	*rig.Pool
	t       *testing.T
	db      *pgx.Conn
	release string
}

func newPool(t *testing.T, kind rig.Kind, env ...string) *pool {
	t.Helper()
	p := &pool{t: t, release: released(t), Pool: rig.New(t, kind, env...)}
	var err error
	p.db, err = pgx.Connect(t.Context(), p.DatabaseURL)
	rig.Must(t, err)
	t.Cleanup(func() { p.db.Close(t.Context()) })
	return p
}

// asRelease runs f with the release's binary.
func (p *pool) asRelease(f func()) {
	defer func(today string) { p.Binary = today }(p.Binary)
	p.Binary = p.release
	f()
}

// startOld starts a worker of the release, which today's commands watch until it has its shards.
func (p *pool) startOld() (w *rig.Worker) {
	p.t.Helper()
	p.asRelease(func() { w = p.Launch() })
	w.AwaitReady()
	p.AwaitBalanced()
	return w
}

func (p *pool) startNew() *rig.Worker {
	p.t.Helper()
	return p.Start(1)[0]
}

func (p *pool) migrations() (n int) {
	p.t.Helper()
	rig.Must(p.t, p.db.QueryRow(p.t.Context(), `SELECT count(*) FROM weir.migrations`).Scan(&n))
	return n
}
