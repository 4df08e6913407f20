package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/internal/testkit/pgtest"
	"github.com/weir/weir/internal/version"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// pool runs commands against a real database, and plays the part of its one worker.
type pool struct {
	t      testing.TB
	db     *postgres.Store
	worker store.WorkerID
	number int64
}

var definition = store.Definition{
	Source: "nats:EVENTS", TenantFrom: "header:tenant", Delay: "weir.default.delay",
	Shards: 1, Hash: message.ShardHash, Format: store.FirstFormat,
}

func clearEnvironment(t testing.TB) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "WEIR_") && !strings.HasPrefix(name, "WEIR_TEST_") {
			t.Setenv(name, "")
		}
	}
}

func onPostgres(t testing.TB) *pool {
	url := pgtest.URL(t)
	clearEnvironment(t)
	t.Setenv("WEIR_DATABASE_URL", url)
	p := &pool{t: t, db: must(postgres.Open(url, "default"))(t)}
	t.Cleanup(p.db.Close)
	p.ok("migrate")
	return p
}

func throughAPI(t testing.TB) *pool {
	p := onPostgres(t)
	server := httptest.NewServer(api.Handler(admin.New(p.db), api.Config{AdminToken: "admin-token", ViewerToken: "viewer-token"}))
	t.Cleanup(server.Close)
	t.Setenv("WEIR_DATABASE_URL", "")
	t.Setenv("WEIR_ADMIN_URL", server.URL)
	t.Setenv("WEIR_ADMIN_TOKEN", "admin-token")
	return p
}

func bothWays(t *testing.T, test func(*testing.T, *pool)) {
	t.Run("postgres", func(t *testing.T) { test(t, onPostgres(t)) })
	t.Run("api", func(t *testing.T) { test(t, throughAPI(t)) })
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

type result struct {
	code           int
	stdout, stderr string
}

func run(ctx context.Context, args ...string) result {
	var stdout, stderr bytes.Buffer
	code := Main(ctx, args, strings.NewReader(""), &stdout, &stderr)
	return result{code, stdout.String(), stderr.String()}
}

// ok runs a command that must succeed. The first argument is split at spaces; the rest are not.
func (p *pool) ok(words string, more ...string) string {
	p.t.Helper()
	r := run(p.t.Context(), append(strings.Fields(words), more...)...)
	if r.code != 0 {
		p.t.Fatalf("weir %s %q: exit %d: %s", words, more, r.code, r.stderr)
	}
	return r.stdout
}

// fails runs a command that must fail and name the cause.
func (p *pool) fails(cause, words string, more ...string) string {
	p.t.Helper()
	r := run(p.t.Context(), append(strings.Fields(words), more...)...)
	if r.code == 0 || r.stdout != "" || !strings.Contains(r.stderr, cause) {
		p.t.Fatalf("weir %s %q: got %+v, want only an error with %q", words, more, r, cause)
	}
	return r.stderr
}

func asJSON[T any](p *pool, words string, more ...string) (v T) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.ok(words+" --json", more...)), &v); err != nil {
		p.t.Fatalf("weir %s %q: %v", words, more, err)
	}
	return v
}

func (p *pool) file(name, content string) string {
	path := filepath.Join(p.t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		p.t.Fatal(err)
	}
	return path
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// join defines the pool and takes its shard.
func (p *pool) join() {
	p.t.Helper()
	stored, _, err := p.db.Define(p.t.Context(), definition)
	if err == nil {
		p.worker, _, err = p.db.Join(p.t.Context(), stored, store.WorkerInfo{Name: "w1", Version: "test", TTL: time.Hour})
	}
	if err != nil {
		p.t.Fatal(err)
	}
	p.number = 0
	p.commit(store.Commit{Acquire: []int{store.Lead, 0}})
}

func (p *pool) commit(c store.Commit) {
	p.t.Helper()
	p.number++
	c.Worker, c.Number, c.Status.Clock = p.worker, p.number, time.Now()
	must(p.db.Commit(p.t.Context(), &c))(p.t)
}

func (p *pool) commitShard(c store.ShardCommit) {
	p.t.Helper()
	p.commit(store.Commit{Shards: []store.ShardCommit{c}})
}

func waiting(tenant string, backlog int64) store.TenantCommit {
	return store.TenantCommit{
		TenantState: store.TenantState{Tenant: tenant, Status: store.TenantStatus{
			Backlog: backlog, Cost: backlog, Oldest: time.Now().Add(-time.Minute), WaitingOn: store.WaitingOnLimit, Throttle: 1,
		}},
		Add: store.Counters{Received: backlog + 7, Deferred: backlog, Delivered: 7},
	}
}

// background starts a command, and returns a function that waits for it.
func (p *pool) background(words string) func() result {
	done := make(chan result, 1)
	go func() { done <- run(p.t.Context(), strings.Fields(words)...) }()
	return func() result { return <-done }
}

func (p *pool) eventually(what string, condition func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("still no %s", what)
		}
	}
}

func TestEmptyPool(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		for _, list := range []string{"limit list", "limit history", "plan list", "tenant list", "tenant usage", "dlq list"} {
			equal(t, list+" --json", p.ok(list+" --json"), "[]\n")
			contains(t, p.ok(list), "No ")
		}
		contains(t, p.ok("pool"), "the first worker defines the pool", "no worker is running")
		contains(t, p.ok("pool show --json"), `"workers": []`, `"shards": []`)
		contains(t, p.ok("limit get acme"), "none yet")
	})
}

func TestMistakesInCommands(t *testing.T) {
	clearEnvironment(t)
	p := &pool{t: t}
	p.fails("unknown command", "limt")
	p.fails("unknown command", "limit sett")
	p.fails("unknown command", "pool sett")
	p.fails("did you mean list", "tenant lst")
	p.fails("argument is missing", "tenant show")
	p.fails("quote a name", "tenant show acme corp")
	p.fails("not UTF-8", "tenant purge --yes", "\xff")
	p.fails("either a tenant or --all", "tenant pause")
	p.fails("either a tenant or --all", "tenant pause acme --all")
	p.fails("has no unit", "limit set acme 1/s --for 2")
	p.fails("is zero", "limit set acme 1/s --for 0")
	p.fails("is empty", "dlq delete --reason 422 --tenant", "")
	p.fails("use --tenant", "dlq replay acme")
	p.fails("neither a time", "dlq list --since 01/02/2026")
	p.fails("WEIR_ADMIN_URL", "tenant list")
}

func TestAPIRefusals(t *testing.T) {
	p := throughAPI(t)
	p.fails("Postgres only", "migrate")
	t.Setenv("WEIR_ADMIN_TOKEN", "mistyped")
	p.fails("token is missing or wrong", "tenant list")
	t.Setenv("WEIR_ADMIN_TOKEN", "")
	t.Setenv("WEIR_VIEWER_TOKEN", "viewer-token")
	p.ok("tenant list")
	p.fails("can only read", "limit set acme 1/s")
}

func TestEveryCommandHasAnExampleAndIsDocumented(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/commands.md"))(t))
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			visit(child)
		}
		if cmd.HasSubCommands() {
			return
		}
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s lacks a summary or an example", cmd.CommandPath())
		}
		if !strings.Contains(manual, cmd.CommandPath()) {
			t.Errorf("%s is not in docs/commands.md", cmd.CommandPath())
		}
	}
	visit(newRoot())
}

func TestTimes(t *testing.T) {
	want := time.Date(2026, 1, 31, 9, 30, 0, 0, time.UTC)
	for _, text := range []string{"2026-01-31T09:30:00Z", " 2026-01-31 09:30 ", "2026-01-31t10:30:00+01:00", "2026-01-31 09:30:00", "2026-01-31T09:30Z"} {
		if got := must(parseTime(text))(t); !got.Equal(want) {
			t.Errorf("%q is %v", text, got)
		}
	}
	before := time.Now()
	got := must(parseTime("2h ago"))(t).Add(2 * time.Hour)
	if got.Before(before) || got.After(time.Now()) {
		t.Errorf("2h ago is 2 h before %v", got)
	}
	for seconds, want := range map[float64]string{0: "0s", 4.24: "4.2s", 59.6: "1m00s", 3725: "1h02m", 1e6: "11d13h"} {
		equal(t, "span", span(seconds), want)
	}
}

func FuzzTerminalText(f *testing.F) {
	for _, seed := range []string{"a\x1b[2J", "\u202eabc", "\xff\n\t'", "2026-01-31", "2h ago"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shown := escape(text)
		if strings.ContainsFunc(shown, func(r rune) bool { return r < ' ' || r >= 0x7f && r < 0xa0 || r == 0x202e }) || escape(shown) != shown {
			t.Errorf("%q is shown as %q", text, shown)
		}
		if at, err := parseTime(text); err == nil && at.IsZero() {
			t.Errorf("%q is the zero time, which selects everything", text)
		}
	})
}

func TestVersionAndRunNeedNoPool(t *testing.T) {
	clearEnvironment(t)
	p := &pool{t: t}
	equal(t, "version", asJSON[map[string]string](p, "version")["version"], version.String())
	equal(t, "--version", p.ok("--version"), "weir "+version.String()+"\n")
	contains(t, p.fails("wrong settings", "run"), "WEIR_DATABASE_URL", "WEIR_SINK")
}
