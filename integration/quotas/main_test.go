// Package quotas tests what docs/policies.md describes, on the built binary and at an HTTP receiver.
//
// They assert only what a busy machine cannot change: counts, order, and upper bounds on what was sent.
// Rates, shares and waits are held to their figures in consumer/internal/simulation.
package quotas

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them fit than there are cores. The command line overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// example returns the first code block under a heading of the manual.
func example(t *testing.T, heading string) string {
	t.Helper()
	manual, err := os.ReadFile("../../docs/policies.md")
	rig.Must(t, err)
	block := regexp.MustCompile("(?s)\n## " + heading + "\n.*?```[a-z]*\n(.*?)```").FindSubmatch(manual)
	rig.Must(t, rig.Want(block != nil, "the manual has no example under %q", heading))
	return string(block[1])
}

func tempFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	rig.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// dump publishes n messages of the tenant, each changed by edit.
func dump(p *rig.Pool, tenant string, n int, edit func(i int, m *rig.Message)) {
	messages := make([]rig.Message, n)
	for i := range messages {
		messages[i] = p.Next(tenant)
		edit(i, &messages[i])
	}
	for batch := range slices.Chunk(messages, 1000) {
		p.Publish(batch...)
	}
}

func awaitBacklog(p *rig.Pool, tenant string, n int64) {
	p.AwaitTenant(tenant, "have its backlog", func(s admin.Tenant) bool { return s.Backlog == n })
}

// apart returns one tenant of each running worker, in their order.
func apart(p *rig.Pool, prefix string) (tenants []string) {
	overview := p.Overview()
	for _, w := range p.Workers() {
		var shards []int
		for _, shown := range overview.Workers {
			if w.Is(shown.Name) {
				shards = shown.Shards
			}
		}
		names := rig.Tenants(prefix, 1000)
		tenants = append(tenants, names[slices.IndexFunc(names, func(name string) bool {
			return slices.Contains(shards, message.ShardOf(name, len(overview.Shards)))
		})])
	}
	return tenants
}

// finish stops the pool, and expects every message to be accounted for, and none to have been delivered twice.
func finish(t *testing.T, p *rig.Pool) checker.History {
	t.Helper()
	p.Stop()
	h := p.History()
	rig.Check(t, h.CheckLoss(), h.CheckDuplicates(0))
	return h
}

// wantNumbers expects exactly those numbered messages of the tenant to have reached the receiver, in any order.
func wantNumbers(t *testing.T, p *rig.Pool, tenant string, want ...int) {
	t.Helper()
	var got []int
	for _, r := range p.Receiver.Requests(tenant) {
		number, err := strconv.Atoi(r.ID)
		rig.Must(t, err)
		got = append(got, number)
	}
	slices.Sort(got)
	rig.Check(t, rig.Want(slices.Equal(got, want), "tenant %q got messages %v, not %v", tenant, got, want))
}

// wantDead expects the tenant to have n dead letters, each with the text in its reason.
func wantDead(t *testing.T, letters []admin.DeadLetter, tenant string, n int, text string) {
	t.Helper()
	letters = slices.DeleteFunc(slices.Clone(letters), func(l admin.DeadLetter) bool { return l.Tenant != tenant })
	rig.Check(t, rig.Want(len(letters) == n, "tenant %q has %d dead letters, not %d", tenant, len(letters), n))
	for _, l := range letters {
		rig.Check(t, rig.Want(strings.Contains(l.Reason, text), "the reason %q lacks %q", l.Reason, text))
	}
}

func wantRefused(t *testing.T, p *rig.Pool, text string, args ...string) {
	t.Helper()
	result := p.Try(nil, args...)
	rig.Check(t, rig.Want(result.Code == 1 && strings.Contains(result.Stderr, text), "weir %q does not fail with %q: %+v", args, text, result))
}
