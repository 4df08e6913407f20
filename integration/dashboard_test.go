package integration

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/dustin/go-humanize"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

// TestDashboard is one night's story in one browser, since starting it is what takes the time.
func TestDashboard(t *testing.T) {
	const adminToken, viewerToken, markup = "admin-token-of-the-test", "viewer-token-of-the-test", `<img src=x onerror="alert(1)">`
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=2/s", "WEIR_CLASS_FROM=header:Class",
		"WEIR_ADMIN_TOKEN="+adminToken, "WEIR_VIEWER_TOKEN="+viewerToken)
	p.Receiver.Script(func(r rig.Request) (a rig.Answer) {
		if r.Tenant == "<script>" && r.Earlier == 0 {
			a.Status = http.StatusUnprocessableEntity
		}
		return a
	})
	worker := p.Launch()
	refused := p.Next("<script>")
	refused.Body = []byte(markup)
	p.Publish(refused)
	for _, tenant := range rig.Tenants("calm", 55) {
		p.Publish(p.Next(tenant))
	}
	p.Dump("noisy", 5000)
	b := openBrowser(t, worker.URL())
	p.AwaitTenant("noisy", "wait", func(t admin.Tenant) bool { return t.Received == 5000 })
	p.AwaitDead(1)

	b.enter("[name=token]", "wrong")
	b.awaitText("[role=alert]", "not accepted")
	b.enter("[name=token]", adminToken)
	b.awaitText(".verdict", "Nothing is wrong")
	b.awaitText("tbody tr", "noisy")
	b.fitsAPhone("overview")

	findTheNoisyTenant(b)
	raiseItsLimit(b, p)
	setItsRetries(b, p)
	meetAnotherOperator(b, p)
	raiseItForATime(b, p)
	putItOnAPlan(b, p)
	pausePeekAndPurge(b, p)
	steerAClass(b, p)

	b.press("nav", "Dead letters")
	b.awaitText("td[data-column=Tenant]", "<script>")
	b.press("main", "Inspect")
	b.awaitText("dialog", markup)
	rig.Check(t, rig.Want(evaluate[int](b, `document.querySelectorAll('body script, main img, dialog img').length`) == 0, "text became markup"))
	b.press("dialog", "Replay")
	b.awaitText(".replay", "Replayed 1 dead letter")
	b.awaitText("main", "No dead letters")
	p.AwaitDelivered("<script>")

	b.press("header", "Log out")
	b.enter("[name=token]", viewerToken)
	b.awaitText("header", "Read-only")
	b.open("#/tenant?name=%3Cscript%3E")
	b.awaitText("h1", "<script>")
	offered := evaluate[string](b, `[...document.querySelectorAll('main :is(button, input):not(.segments *)')].map(e => e.innerText).join()`)
	rig.Check(t, rig.Want(offered == "Peek", "the viewer is offered %q", offered))

	outlastWrongTokens(b, worker)

	stopTheBroker(b, p)

	worker.Kill()
	b.awaitText("[role=alert]", "The worker does not answer")
	b.awaitText("h1", "<script>")
}

func findTheNoisyTenant(b *browser) {
	b.press("nav", "Tenants")
	b.awaitText("footer", "1–50 of 57")
	b.press("main", "Tenant")
	b.awaitText("tbody tr", "<script>")
	b.press("main", "calm-40")
	b.awaitText("h1", "calm-40")
	evaluate[bool](b, `history.back(), true`)
	b.awaitTrue(`document.activeElement.innerText === 'calm-40' && scrollY > 0`)
	b.press("main", "Next")
	b.awaitText("footer", "51–57 of 57")
	b.open("#/tenants?search=calm-40&waiting=true")
	b.awaitText(".empty", "1 tenant is hidden by “With a backlog”")
	b.open("#/tenants")
	b.awaitText("footer", "1–50 of 57")
	b.enter("[name=search]", " NOIS")
	b.awaitText("footer", "1–1 of 1")
	b.press("main", "noisy")
	b.awaitText(".why", "Limit")
	b.awaitText("[data-stat=Waited]", "p99")
}

func raiseItsLimit(b *browser, p *rig.Pool) {
	eta := func() time.Duration {
		d, err := time.ParseDuration(strings.NewReplacer("at least", "", " ", "").Replace(b.text("[data-stat=ETA] strong")))
		rig.Must(b.t, err)
		return d
	}
	before := eta()
	rig.Check(b.t, rig.Want(before > 35*time.Minute && before < 42*time.Minute, "5,000 messages at 2/s have an ETA of %v", before))

	b.press(".rules", "Edit")
	b.enter("[name=limit]", "")
	b.awaitText("#toast", "Nothing changed")
	b.awaitNoDialog()
	wantOwnRules(b, p, "")

	b.press(".rules", "Edit")
	b.enter("[name=limit]", "1,000/s")
	b.awaitText("dialog .notice", "ambiguous")

	// An update comes in the middle of typing, which goes on wherever the focus then is.
	b.fill("[name=limit]", "20")
	backlog := b.text("[data-stat=Backlog] strong")
	rig.Await(b.t, "an update", func() error {
		return rig.Want(b.text("[data-stat=Backlog] strong") != backlog, "it is still %s", backlog)
	})
	b.do(chromedp.KeyEvent("/s"))
	b.awaitText(".preview", "20/s")
	wantOwnRules(b, p, "")
	b.fitsAPhone("editor")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.awaitText("#toast", "Saved")
	b.awaitNoDialog()
	rig.Await(b.t, "the ETA to fall", func() error {
		after := eta()
		return rig.Want(after > before/20 && after < before/9, "it went from %v to %v", before, after)
	})
	limit := p.Tenant("noisy").Limit
	rig.Check(b.t, rig.Want(limit == "20/s", "the stored limit is %s", limit))
}

func setItsRetries(b *browser, p *rig.Pool) {
	b.press(".rules", "Edit")
	evaluate[bool](b, `document.querySelector('[name=max_attempts]').closest('details').open = true`)
	b.fill("[name=max_attempts]", "Unlimited")
	b.enter("[name=max_backoff_seconds]", "15")
	b.awaitText(".notice", "such as 15m")
	b.enter("[name=max_backoff_seconds]", "15 min")
	b.awaitText(".changes", "unlimited")
	b.awaitNoDialog()
	stored := p.Try(nil, "limit", "list").Stdout
	rig.Check(b.t, rig.Want(strings.Contains(stored, "max-attempts=unlimited max-backoff=15m"), "the rules are:\n%s", stored))
}

// wantOwnRules compares the limit and concurrency of noisy's stored rules.
func wantOwnRules(b *browser, p *rig.Pool, want string) {
	b.t.Helper()
	var got []string
	for _, r := range rig.JSON[[]admin.Rule](p, "limit", "list") {
		if r.Name != "noisy" {
			continue
		}
		got = append(got, map[bool]string{true: "lasting", false: "temporary"}[r.ExpiresAt.IsZero()])
		if r.Limit != nil {
			got = append(got, r.Limit.String())
		}
		if r.Concurrency != nil {
			got = append(got, strconv.Itoa(*r.Concurrency))
		}
	}
	rig.Check(b.t, rig.Want(strings.Join(got, " ") == want, "its rules are %q, want %q", got, want))
}

func meetAnotherOperator(b *browser, p *rig.Pool) {
	b.press(".rules", "Edit")
	b.fill("[name=limit]", "22/s")
	p.Run("limit", "set", "noisy", "21/s", "--concurrency", "7")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.awaitText("dialog .notice", "somebody else has changed this rule")
	b.awaitText("dialog .notice", "20/s → 21/s")
	wantOwnRules(b, p, "lasting 21/s 7")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.awaitNoDialog()
	wantOwnRules(b, p, "lasting 22/s 7")
}

func raiseItForATime(b *browser, p *rig.Pool) {
	b.press(".rules", "For a time")
	b.fill("[name=limit]", "9/s")
	evaluate[bool](b, `{ const save = document.querySelector('dialog [type=submit]'); save.click(); save.click(); true }`)
	b.awaitNoDialog()
	wantOwnRules(b, p, "lasting 22/s 7 temporary 9/s")
	b.fitsAPhone("tenant")

	// The temporary limit is already in force, and yet making it last is a change.
	for _, limit := range []string{"9/s", "22/s"} {
		b.press(".rules", "Edit")
		b.enter("[name=limit]", limit)
		b.awaitNoDialog()
		wantOwnRules(b, p, "lasting "+limit+" 7 temporary 9/s")
	}

	b.press(".temporary", "Change")
	b.fill("[name=limit]", "")
	b.enter("[name=concurrency]", "3")
	b.awaitNoDialog()
	wantOwnRules(b, p, "lasting 22/s 7 temporary 3")
	rig.Check(b.t, rig.Want(strings.HasPrefix(b.text(".temporary .badge"), "Until "), "its end is not shown"))

	b.press(".rules", "Edit")
	b.enter("[name=concurrency]", "")
	b.awaitNoDialog()
	wantOwnRules(b, p, "lasting 22/s temporary 3")

	b.press(".temporary", "End")
	b.press("dialog", "End it")
	b.awaitNoDialog()
	wantOwnRules(b, p, "lasting 22/s")
}

func putItOnAPlan(b *browser, p *rig.Pool) {
	b.press("nav", "Rules")
	b.press("main", "Add a plan")
	b.enter("dialog [name=name]", "<b>gold")
	b.enter("[name=limit]", "3/s")
	b.awaitNoDialog()
	b.press("[data-rule='tenant noisy']", "Edit")
	b.fill("[name=limit]", "")
	b.enter("[name=plan]", "<b>gold")
	b.awaitNoDialog()
	rig.Check(b.t, rig.Want(p.Tenant("noisy").Limit == "3/s", "it is not on the plan"))

	b.press("[data-rule='plan <b>gold']", "Edit")
	b.enter("[name=limit]", "4/s")
	b.awaitNoDialog()
	b.awaitText(".changes li", "3/s → 4/s")
	b.fitsAPhone("rules")
	b.press(".changes", "Undo")
	b.awaitText("dialog", "4/s → 3/s")
	b.press("dialog", "Undo it")
	b.awaitText("[data-rule='plan <b>gold']", "3/s")
	b.press("main", "Tenant noisy")
	b.awaitText("[data-stat=Rate]", "3/s")
}

func steerAClass(b *browser, p *rig.Pool) {
	b.press("nav", "Rules")
	b.press("[data-rule=default]", "For a class")
	b.enter("dialog [name=name]", "bulk")
	b.fill("[name=priority]", "2")
	evaluate[bool](b, `document.querySelector('[name=headers]').closest('details').open = true`)
	b.fill("[name=headers]", "X-Key: hush")
	b.enter("[name=limit]", "1/hour")
	b.awaitNoDialog()
	b.awaitText("[data-rule='default bulk']", "X-Key: REDACTED")
	b.press("[data-rule='default bulk']", "Edit")
	b.enter("[name=priority]", "3")
	b.awaitNoDialog()
	p.Run("limit", "set", "mixed", "100/s + 1000/day fixed", "--wait")
	for range 4 {
		m := p.Next("mixed")
		m.Header = map[string]string{"Class": "bulk"}
		p.Publish(m)
	}
	p.AwaitTenant("mixed", "wait", func(t admin.Tenant) bool { return t.Delivered == 1 && t.Backlog == 3 })

	b.open("#/tenants?waiting_on=limit")
	b.awaitText("footer", "1–1 of 1")
	b.awaitText("td[data-column=ETA]", "2h 5")
	b.awaitTrue(`document.querySelector('.rate progress')`)
	b.fitsAPhone("tenants")
	b.press("main", "mixed")
	b.awaitText("td[data-column=Priority]", "3")
	b.awaitText("td[data-column=For]", "The tenant")
	b.awaitTrue(`[...document.querySelectorAll('td[data-column=Left]')].at(-1).innerText === '0'`)
	b.press("main", "Reset…")
	b.press("dialog", "Reset them")
	b.awaitNoDialog()
	p.AwaitAccepted("mixed", 2)
	b.press("tbody", "Pause")
	b.awaitText("td[data-column='Waiting on']", "Pause")
	b.awaitText(".why", "Its class bulk is paused")
	b.fitsAPhone("classes")
	t := p.Tenant("mixed")
	rig.Check(b.t, rig.Want(!t.Paused && t.Classes[0].Paused, "only the class should be paused: %+v", t))

	b.press("main", "Forget…")
	b.awaitText("dialog", fmt.Sprintf("2 rules, %d waiting messages, 0 dead letters", t.Backlog+t.Held))
	b.press("dialog", "Forget it")
	b.awaitText("footer", "of 57")
}

func stopTheBroker(b *browser, p *rig.Pool) {
	p.Broker.(*rig.NATSBroker).Servers[0].Stop()
	b.awaitText(".pulse", "Something is wrong")
	var pool admin.Overview
	rig.Await(b.t, "the shards to notice", func() error {
		pool = p.Overview()
		return rig.Want(len(pool.Workers[0].Problems) > 10, "the problems are %q", pool.Workers[0].Problems)
	})
	b.t.Logf("%d problems make %d findings", len(pool.Workers[0].Problems), len(pool.Verdict.Findings))
	rig.Check(b.t, rig.Want(len(pool.Verdict.Findings) <= 6, "the findings are %+v", pool.Verdict.Findings))
}

// outlastWrongTokens mistypes a token from the page's address until that is shut out.
func outlastWrongTokens(b *browser, worker *rig.Worker) {
	rig.Await(b.t, "the page to be shut out", func() error {
		request, err := http.NewRequestWithContext(b.t.Context(), http.MethodGet, worker.URL()+"/api/v1/pool", nil)
		rig.Must(b.t, err)
		request.Header.Set("Authorization", "Bearer mistyped")
		for range 32 {
			response, err := http.DefaultClient.Do(request)
			rig.Must(b.t, err)
			rig.Must(b.t, response.Body.Close())
		}
		return rig.Want(strings.Contains(b.text("main"), "Too many wrong tokens"), "it is not")
	})
	b.awaitTrue(`!document.querySelector('[role=alert]') && document.querySelector('[data-stat=Rate]')`)
}

func pausePeekAndPurge(b *browser, p *rig.Pool) {
	b.press("main", "Pause")
	b.awaitText(".why", "Pause")
	b.awaitText(".pulse", "Nothing is wrong")
	b.press("main", "Peek")
	b.awaitText("dialog", `{"id":"`)
	b.press("dialog", "Close")
	p.Run("tenant", "pause", "noisy", "--wait")
	still := p.AwaitTenant("noisy", "have nothing in flight", func(t admin.Tenant) bool { return t.Backlog+t.Delivered == 5000 })
	b.press("main", "Purge…")
	b.awaitText("dialog", "A dry run found "+humanize.Comma(still.Backlog))
	rig.Check(b.t, rig.Want(p.Tenant("noisy").Dropped == 0, "the dry run dropped messages"))
	b.press("dialog", "Drop those that wait")
	b.awaitText("#toast", "Dropped "+humanize.Comma(still.Backlog))
	p.AwaitTenant("noisy", "be empty", func(t admin.Tenant) bool { return t.Backlog == 0 && t.Dropped+t.Delivered == 5000 })
}
