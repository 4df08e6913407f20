package cli

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/store"
)

// notes runs a command that must succeed, and returns its standard error.
func notes(t *testing.T, words string) string {
	t.Helper()
	r := run(t.Context(), strings.Fields(words)...)
	if r.code != 0 || r.stdout == "" || strings.Contains(r.stdout, "note:") {
		t.Fatalf("weir %s: %+v", words, r)
	}
	return r.stderr
}

func TestAnUnusedPoolIsNoted(t *testing.T) {
	onPostgres(t)
	t.Setenv("WEIR_POOL", "mien")
	for _, command := range []string{"tenant pause --all", "tenant pause acme", "limit set acme 5/s", "limit set --default 5/s"} {
		contains(t, notes(t, command), `no worker has run in pool "mien"`)
	}
}

func TestDoubtfulTenantsAreNoted(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.join()
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waiting("acme", 0)}})
		contains(t, notes(t, "tenant pause amce"), `"amce" has had no message`)
		contains(t, notes(t, "limit set acne 5/s --json"), `"acne" has had no message`)
		contains(t, notes(t, "limit set default 5/s"), "--default")
		contains(t, notes(t, "limit set * 5/s"), "--default")
		for _, command := range []string{"tenant pause acme", "tenant pause --all", "limit set acme 5/s", "limit set a* 5/s"} {
			equal(t, "notes of "+command, notes(t, command), "")
		}
	})
}
