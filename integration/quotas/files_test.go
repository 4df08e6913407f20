package quotas

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

func TestManyTenantsAreAppliedAndExported(t *testing.T) {
	t.Parallel()
	tenants := rig.Size(1000, 100_000)
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=1/week")
	p.Start(1)
	const formula = "=1+1"
	p.Dump(formula, 5)
	awaitBacklog(p, formula, 4)

	// As a spreadsheet saves it in much of Europe.
	var rows strings.Builder
	rows.WriteString("\ufeffTenant;Limit;Plan\r\n" + formula + ";100/s;\r\n")
	for i := 1; i < tenants; i++ {
		fmt.Fprintf(&rows, "t%d;%d per minute;\r\n", i, 1+i%500)
	}
	file := tempFile(t, "limits.csv", rows.String())
	timed := func(what, want string, args ...string) {
		t.Helper()
		start := time.Now()
		out := strings.ReplaceAll(p.Run(args...), ",", "")
		t.Logf("%s, %d tenants: %v", what, tenants, time.Since(start).Round(10*time.Millisecond))
		rig.Check(t, rig.Want(strings.Contains(out, want), "%s does not print %q: …%s", what, want, out[max(len(out)-500, 0):]))
	}

	wantRefused(t, p, fmt.Sprintf(`line %d (tenant "last"): there is no plan "tin"`, tenants+2),
		"limit", "apply", tempFile(t, "wrong.csv", rows.String()+"last;;tin\r\n"))
	added := fmt.Sprintf("%d added 0 changed 0 deleted 0 unchanged", tenants)
	timed("dry run", added, "limit", "apply", "--dry-run", file)
	wantNumbers(t, p, formula, 1)
	timed("apply", added, "limit", "apply", file)
	p.AwaitDelivered()
	timed("tenant show", "100/s", "tenant", "show", formula)

	for _, format := range []string{"csv", "yaml", "json"} {
		exported := filepath.Join(t.TempDir(), "exported."+format)
		timed("export as "+format, "Wrote", "limit", "export", exported)
		timed("apply that "+format, fmt.Sprintf("0 added 0 changed 0 deleted %d unchanged", tenants), "limit", "apply", "--prune", exported)
	}
	rig.Check(t, rig.Want(strings.Contains(p.Run("limit", "export"), "\ntenant,'=1+1,100/s,"), "a spreadsheet would run the name %s", formula))
}

func TestTheManualsRuleFileApplies(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS)
	p.Run("limit", "apply", tempFile(t, "limits.csv", example(t, "Rule files")))
	for tenant, want := range map[string]string{
		"anyone": "10/s", "acme": "100/s", "acme:sms": "1/s", "globex": "20/s + 10000/day fixed", "initech": "500/s",
	} {
		got := rig.JSON[admin.Policy](p, "limit", "get", tenant)
		rig.Check(t, rig.Want(got.Limit == want && got.SharedCap == "2000/s", "%s has %+v, not %s", tenant, got, want))
	}
}
