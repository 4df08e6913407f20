package upgrade

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/proxytest"
)

// raiseFormat does what a later build would for a rule that neither binary can read.
func (p *pool) raiseFormat() error {
	next := store.Known().Newest() + 1
	_, err := p.db.Exec(p.t.Context(), fmt.Sprintf(`SET LOCAL weir.format = %d; SELECT weir.require_format('default', %d)`, next, next))
	return err
}

func TestNewerFormatKeepsOlderBuildsOut(t *testing.T) {
	t.Parallel()
	const advice = "upgrade this worker or command"
	p := newPool(t, rig.NATS, "WEIR_LEASE_TTL=5s")
	old, today := p.startOld(), p.startNew()
	throughAPI := func(w *rig.Worker) rig.Result {
		return p.Try([]string{"WEIR_DATABASE_URL=", "WEIR_ADMIN_URL=" + w.URL()}, "pool", "show")
	}
	shown := throughAPI(old)
	rig.Check(t, rig.Want(regexp.MustCompile(`(?s)Format:? +1\n.*`+release+` +1 `).MatchString(shown.Stdout), "the release's API gives %+v", shown))
	p.asRelease(func() { shown = throughAPI(today) })
	rig.Check(t, rig.Want(shown.Code == 0, "today's API gives the release's command %+v", shown))

	err := p.raiseFormat()
	rig.Must(t, rig.Want(err != nil && strings.Contains(err.Error(), "not every worker reads"), "raising the format under live workers: %v", err))

	// Workers that sleep through the change find it when they wake.
	old.Freeze()
	today.Freeze()
	rig.Await(t, "the sessions to lapse", p.raiseFormat)
	old.Thaw()
	today.Thaw()
	old.AwaitNotReady(advice)
	old.Stop()
	rig.Check(t, rig.Want(today.Wait() == 1 && strings.Contains(today.Log(), advice), "today's worker did not exit with the advice"))

	// The refusal comes before the broker is touched.
	down := proxytest.Start(t, "")
	down.Refuse()
	p.Env = append(p.Env, "WEIR_NATS_URL=nats://"+down.Addr)
	wantRefused := func() {
		for _, command := range [][]string{{"run"}, {"limit", "set", "--default", "1/s"}} {
			result := p.Try([]string{"WEIR_DEFAULT_LIMIT=2/s"}, command...)
			rig.Check(t, rig.Want(result.Code == 1 && strings.Contains(result.Stderr, advice), "%s %q: %+v", p.Binary, command, result))
		}
		pool := rig.JSON[admin.Overview](p.Pool, "pool", "show")
		rig.Check(t, rig.Want(len(pool.Workers) == 0 && pool.DefaultLimit == "unlimited", "after %s was refused, the pool is %+v", p.Binary, pool))
	}
	p.asRelease(wantRefused)
	wantRefused()
}

func TestANewRuleFieldWaitsForTheLastReleasedWorker(t *testing.T) {
	t.Parallel()
	p := newPool(t, rig.NATS)
	old := p.startOld()
	p.startNew()
	set := func() rig.Result { return p.Try(nil, "limit", "set", "acme", "--ttl", "2m") }
	refused := set()
	rig.Check(t, rig.Want(refused.Code == 1 && strings.Contains(refused.Stderr, "("+release+")"), "beside the release: %+v", refused))
	rig.Check(t, rig.Want(p.Overview().Format == store.FirstFormat, "a refused rule raised the format"))

	old.Stop()
	taken := set()
	rig.Check(t, rig.Want(taken.Code == 0 && p.Overview().Format == store.SecondFormat, "after the release has left: %+v", taken))
}

func TestTheReleaseCannotJoinAPoolWhoseTenantIsAnExpression(t *testing.T) {
	t.Parallel()
	p := newPool(t, rig.NATS, "WEIR_TENANT_FROM=cel:headers.tenant")
	p.startNew()
	p.asRelease(func() {
		for _, env := range [][]string{nil, {"WEIR_TENANT_FROM=header:Tenant"}} {
			result := p.Try(env, "run")
			rig.Check(t, rig.Want(result.Code == 1 && strings.Contains(result.Stderr, "WEIR_TENANT_FROM"), "with %q: %+v", env, result))
		}
	})
}
