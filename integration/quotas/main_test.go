// Package quotas tests what docs/policies.md describes, on the built binary and at an HTTP receiver.
//
// The tests are short by default, and then hold rates only to what a busy machine can show. With WEIR_TEST_FULL=1
// they run one at a time, at full size, and are held to the tight figures.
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
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestMain(m *testing.M) {
	// Short tests mostly wait, so more of them fit than there are cores. The command line overrides this.
	if err := flag.Set("test.parallel", rig.Size("6", "1")); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// promptly is how long a change of policy, or a quiet tenant's message, may take.
func promptly() time.Duration { return rig.Size(4*time.Second, time.Second) }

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

// observe lets a span of time pass, and returns it as the scope of all tenants together.
func observe(span time.Duration) checker.Scope {
	from := time.Now()
	time.Sleep(span)
	return checker.Scope{Together: true, From: from, To: from.Add(span)}
}

// observeUntil observes again, at the short size, until a span is good: a stall of a busy machine spoils one,
// whereas a fault in the worker spoils them all. It returns the last.
func observeUntil(span time.Duration, good func(checker.Scope) bool) (scope checker.Scope) {
	for range rig.Size(8, 1) {
		if scope = observe(span); good(scope) {
			break
		}
	}
	return scope
}

// use returns the share of the limit that the tenants used together in the span. None means all of them.
func use(t *testing.T, h checker.History, limit checker.Limit, span checker.Scope, tenants ...string) float64 {
	t.Helper()
	span.Tenants = tenants
	used, err := h.Use(limit, span)
	rig.Must(t, err)
	return used[checker.Everyone]
}

// timeline counts the requests in each step since the first. It shows how a rate came about.
func timeline(requests []checker.Request, step time.Duration) (counts []int) {
	for _, r := range requests {
		i := int(r.At.Sub(requests[0].At) / step)
		counts = append(counts, make([]int, i+1-len(counts))...)
		counts[i]++
	}
	return counts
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
