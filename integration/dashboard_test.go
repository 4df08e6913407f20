package integration

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

// TestDashboard is one night's story in one browser, since starting it is what takes the time.
func TestDashboard(t *testing.T) {
	const adminToken, viewerToken, markup = "admin-token-of-the-test", "viewer-token-of-the-test", `<img src=x onerror="alert(1)">`
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=2/s", "WEIR_ADMIN_TOKEN="+adminToken, "WEIR_VIEWER_TOKEN="+viewerToken)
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

	findTheNoisyTenant(b)
	raiseItsLimit(b, p)
	setItsRetries(b, p)
	meetAnotherOperator(b, p)
	pausePeekAndPurge(b, p)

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
	evaluate[string](b, `location.hash = '#/tenant?name=%3Cscript%3E'`)
	b.awaitText("h1", "<script>")
	offered := evaluate[string](b, `[...document.querySelectorAll('main :is(button, input):not(.segments *)')].map(e => e.innerText).join()`)
	rig.Check(t, rig.Want(offered == "Peek", "the viewer is offered %q", offered))

	worker.Kill()
	b.awaitText("[role=alert]", "The worker does not answer")
	b.awaitText("h1", "<script>")
}

func findTheNoisyTenant(b *browser) {
	b.press("nav", "Tenants")
	b.awaitText("footer", "1–50 of 57")
	b.press("main", "Tenant")
	b.awaitText("tbody tr", "<script>")
	b.press("main", "Next")
	b.awaitText("footer", "51–57 of 57")
	b.enter("[name=search]", " NOIS")
	b.awaitText("footer", "1–1 of 1")
	b.press("main", "noisy")
	b.awaitText(".why", "Limit")
}

func raiseItsLimit(b *browser, p *rig.Pool) {
	eta := func() time.Duration {
		d, err := time.ParseDuration(strings.ReplaceAll(b.text("[data-stat=ETA] strong"), " ", ""))
		rig.Must(b.t, err)
		return d
	}
	before := eta()
	rig.Check(b.t, rig.Want(before > 35*time.Minute && before < 42*time.Minute, "5,000 messages at 2/s have an ETA of %v", before))

	b.enter("[name=limit]", "1,000/s")
	b.awaitText(".notice", "ambiguous")

	// An update comes in the middle of typing, which goes on wherever the focus then is.
	b.fill("[name=limit]", "20")
	backlog := b.text("[data-stat=Backlog] strong")
	rig.Await(b.t, "an update", func() error {
		return rig.Want(b.text("[data-stat=Backlog] strong") != backlog, "it is still %s", backlog)
	})
	b.do(chromedp.KeyEvent("/s" + kb.Enter))
	b.awaitText(".notice", "Saved")
	rig.Await(b.t, "the ETA to fall", func() error {
		after := eta()
		return rig.Want(after > before/20 && after < before/9, "it went from %v to %v", before, after)
	})
	limit := p.Tenant("noisy").Limit
	rig.Check(b.t, rig.Want(limit == "20/s", "the stored limit is %s", limit))
}

func setItsRetries(b *browser, p *rig.Pool) {
	evaluate[bool](b, `document.querySelector('.limit details').open = true`)
	b.fill("[name=max_attempts]", "Unlimited")
	b.enter("[name=max_backoff_seconds]", "15")
	b.awaitText(".notice", "such as 15m")
	b.enter("[name=max_backoff_seconds]", "15 min")
	b.awaitText(".changes", "unlimited")
	stored := p.Try(nil, "limit", "list").Stdout
	rig.Check(b.t, rig.Want(strings.Contains(stored, "max-attempts=unlimited max-backoff=15m"), "the rules are:\n%s", stored))
}

func meetAnotherOperator(b *browser, p *rig.Pool) {
	b.fill("[name=limit]", "22")
	rig.Check(b.t, rig.Want(p.Try(nil, "limit", "set", "noisy", "21/s").Code == 0, "the other operator's edit failed"))
	b.awaitText("[data-stat=Rate]", "21/s")
	b.do(chromedp.KeyEvent("/s" + kb.Enter))
	b.awaitText(".notice", "somebody else has changed this rule")
	rig.Check(b.t, rig.Want(p.Tenant("noisy").Limit == "21/s", "the other operator's edit was lost"))
	b.do(chromedp.KeyEvent(kb.Enter))
	b.awaitText("[data-stat=Rate]", "22/s")
}

func pausePeekAndPurge(b *browser, p *rig.Pool) {
	b.press("main", "Pause")
	b.awaitText(".why", "Pause")
	b.press("main", "Peek")
	b.awaitText("dialog", `{"id":"`)
	b.press("dialog", "Close")
	b.press("main", "Purge…")
	b.awaitText("dialog", "A dry run found 4,")
	rig.Check(b.t, rig.Want(p.Tenant("noisy").Dropped == 0, "the dry run dropped messages"))
	b.press("dialog", "Drop them")
	b.awaitText("#toast", "Dropped 4,")
	p.AwaitTenant("noisy", "be empty", func(t admin.Tenant) bool { return t.Backlog == 0 && t.Dropped+t.Delivered == 5000 })
}

// browser uses a page by keyboard alone. A script error or a breach of the content policy fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func findChromium(t *testing.T) string {
	for _, name := range []string{os.Getenv("WEIR_TEST_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("this test needs Chromium: install it (apt-get install chromium), or set WEIR_TEST_CHROMIUM to its path")
	return ""
}

func openBrowser(t *testing.T, url string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)), chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(rig.Patience()), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root it does not start with one
	ctx, endProcess := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, endTab := chromedp.NewContext(ctx)
	var watching sync.WaitGroup
	t.Cleanup(func() { endTab(); endProcess(); watching.Wait() })
	rig.Must(t, chromedp.Do(ctx))

	console := chromedp.Console(ctx)
	watching.Go(func() {
		for m, err := range console {
			// The story has its refused requests, and checks what the page makes of each.
			if err == nil && (m.Type == chromedp.ConsoleException || m.Type == "error" && !strings.HasPrefix(m.Text, "Failed to load resource")) {
				t.Errorf("the browser's console has: %s", m.Text)
			}
		}
	})
	b := &browser{t, ctx}
	b.do(chromedp.Navigate(url))
	return b
}

func inBrowser[T any](b *browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, rig.Patience())
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b *browser) do(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := inBrowser(b, action)
	rig.Must(b.t, err)
}

// evaluate tries until the script does not throw, as it does while its element is missing.
func evaluate[T any](b *browser, script string) (value T) {
	b.t.Helper()
	rig.Await(b.t, script, func() (err error) {
		value, err = inBrowser(b, chromedp.Evaluate[T](script))
		return err
	})
	return value
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf(`document.querySelector(%q).innerText`, selector))
}

func (b *browser) awaitText(selector, want string) {
	b.t.Helper()
	rig.Await(b.t, fmt.Sprintf("%s to show %q", selector, want), func() error {
		got := b.text(selector)
		return rig.Want(strings.Contains(got, want), "it shows %q", got)
	})
}

// press focuses the first link or button whose text starts with label, and presses Enter.
func (b *browser) press(within, label string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].find(e => e.innerText.startsWith(%q)).focus(), true`, within+" :is(a, button)", label))
	b.do(chromedp.KeyEvent(kb.Enter))
}

// fill types over what the input holds.
func (b *browser) fill(selector, text string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`{ const input = document.querySelector(%q); input.focus(); input.select(); true }`, selector))
	b.do(chromedp.KeyEvent(text))
}

func (b *browser) enter(selector, text string) {
	b.t.Helper()
	b.fill(selector, text)
	b.do(chromedp.KeyEvent(kb.Enter))
}
