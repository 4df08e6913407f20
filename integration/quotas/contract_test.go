package quotas

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// The contract in the checker's terms. The pool gets it from the manual.
var (
	requestsAMinute = checker.Limit{Algorithm: checker.SlidingLog, Count: 500, Period: time.Minute, Messages: true}
	tokensAMinute   = checker.Limit{Algorithm: checker.SlidingLog, Count: 90_000, Period: time.Minute}
	requestsADay    = checker.Limit{Algorithm: checker.FixedWindow, Count: 1000, Period: 24 * time.Hour, Messages: true}
	goldRequests    = checker.Limit{Algorithm: checker.SlidingLog, Count: 2000, Period: time.Minute, Messages: true}
	goldTokens      = checker.Limit{Count: 360_000, Period: time.Minute, Burst: 6000}
	allTogether     = checker.Limit{Algorithm: checker.SlidingLog, Count: 2000, Period: time.Second, Messages: true}
)

// follow carries out lines of `export NAME=value` and `weir ARGS`, which need no quoting.
func follow(t *testing.T, p *rig.Pool, script string) {
	t.Helper()
	for line := range strings.Lines(script) {
		command, _, _ := strings.Cut(line, " #")
		words := strings.Fields(command)
		switch {
		case len(words) < 2 || strings.ContainsAny(command, "'\"\\$*`;&|<>"):
			t.Fatalf("a shell might read this differently: %s", line)
		case words[0] == "export":
			p.Env = append(p.Env, words[1:]...)
		case words[0] == "weir":
			p.Run(words[1:]...)
		default:
			t.Fatalf("unknown command: %s", line)
		}
	}
}

func TestTheManualsContractHolds(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=")
	follow(t, p, example(t, "A contract"))
	p.Start(3)
	send := func(tenant string, n int, tokens int64) {
		dump(p, tenant, n, func(_ int, m *rig.Message) {
			m.Cost, m.Header = tokens, map[string]string{"Tokens": strconv.FormatInt(tokens, 10)}
		})
	}
	chatty, wordy := apart(p, "chatty"), apart(p, "wordy")
	const gold, daily = "acme", "daily"

	shown := rig.JSON[admin.Policy](p, "limit", "get", daily).Limit
	rig.Check(t, rig.Want(strings.HasSuffix(shown, "+ 10000/day fixed messages"), "the default is %s", shown))

	// All start at once, so that together they meet the cap.
	began := time.Now()
	p.Run("tenant", "pause", "--all")
	send(daily, int(requestsADay.Count)+100, 1)
	for i := range chatty {
		send(chatty[i], 550, 10)
		send(wordy[i], 350, 300)
	}
	send(gold, 2050, 10)
	p.Run("tenant", "resume", "--all")
	// Should this take a minute, the rest goes. The checker then tells whether it went too soon.
	awaitMinuteSpent := func(tenant string, n int64) {
		p.AwaitTenant(tenant, "be held, or to have met the next minute", func(s admin.Tenant) bool {
			return heldAt(s, n) || s.Delivered == int64(p.Published(tenant)) && time.Since(began) > time.Minute
		})
	}
	for i := range chatty {
		awaitMinuteSpent(chatty[i], 500)
		awaitMinuteSpent(wordy[i], 300)
	}
	awaitMinuteSpent(gold, 2000)
	awaitMinuteSpent(daily, 500)

	// The day's quota takes 20 minutes to reach. Without the minute's limits, what it has counted so far must stay counted.
	// It is also lowered, to be reached sooner.
	lifted := time.Now()
	p.Run("limit", "set", daily, fmt.Sprintf("%d/day fixed requests", requestsADay.Count))
	p.AwaitAccepted(daily, int(requestsADay.Count))
	p.AwaitTenant(daily, "be held, or to have met midnight", func(s admin.Tenant) bool {
		return s.Delivered >= requestsADay.Count && s.WaitingOn == "limit" || s.Delivered == s.Received
	})
	p.Stop()

	h := p.History()
	const inFlight = 16 // of each tenant
	each := func(tenants ...string) checker.Scope { return checker.Scope{Tenants: tenants} }
	standard := slices.Concat(chatty, wordy)
	rig.Check(t, rig.CheckLimit(h, requestsAMinute, inFlight, each(standard...)), rig.CheckLimit(h, tokensAMinute, inFlight*300, each(standard...)),
		rig.CheckLimit(h, requestsAMinute, inFlight, checker.Scope{Tenants: []string{daily}, To: lifted}),
		h.CheckLimit(requestsADay, checker.Scope{Tenants: []string{daily}, Jitter: rig.Patience()}),
		rig.CheckLimit(h, goldRequests, inFlight, each(gold)), rig.CheckLimit(h, goldTokens, inFlight*10, each(gold)),
		rig.CheckLimit(h, allTogether, inFlight*int64(len(standard)+2), checker.Scope{Together: true}),
		h.CheckDuplicates(0), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
}

// awaitHeldAt waits until the tenant has had n messages delivered, and its limit holds the rest.
func awaitHeldAt(p *rig.Pool, tenant string, n int) {
	p.AwaitAccepted(tenant, n)
	p.AwaitTenant(tenant, "wait on its limit", func(s admin.Tenant) bool { return heldAt(s, int64(n)) })
}

func heldAt(s admin.Tenant, n int64) bool {
	return s.Delivered >= n && s.WaitingOn == "limit" && s.Backlog > 0
}

func TestABadCostIsDeadLetteredWithItsCause(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, "WEIR_COST_FROM=header:"+rig.CostHeader, "WEIR_DEFAULT_LIMIT=100/day fixed")
	p.Start(1)
	causes := map[string]string{"0": `"0"`, "-3": `"-3"`, "many": `"many"`, "NaN": `"NaN"`, "101": "more than a window"}
	for cost := range causes { // each tenant is named after the cost of its second message
		dump(p, cost, 3, func(i int, m *rig.Message) {
			m.Header = map[string]string{rig.CostHeader: []string{"40", cost, "60"}[i]}
		})
	}
	letters := p.AwaitDead(len(causes))
	for tenant, cause := range causes {
		p.AwaitAccepted(tenant, 2)
		wantDead(t, letters, tenant, 1, "cost")
		wantDead(t, letters, tenant, 1, cause)
		wantNumbers(t, p, tenant, 1, 3)
	}
	finish(t, p)
}
