package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

// TestDashboardCounts holds what the page says it has done against what reaches the sink.
func TestDashboardCounts(t *testing.T) {
	p := rig.New(t, rig.KafkaKeyed, "WEIR_SINK_TIMEOUT=1h", "WEIR_DELAY_MAX_BYTES=1MiB")
	answerSlow := make(chan struct{})
	p.Receiver.Script(func(r rig.Request) (a rig.Answer) {
		if r.Tenant == "slow" {
			a.Until = answerSlow
		} else if r.Tenant != "bounded" && r.Tenant != "hog" {
			a.Status = http.StatusUnprocessableEntity
		}
		return a
	})
	p.Run("limit", "set", "--default", "unlimited")
	p.Run("limit", "set", "slow", "--concurrency", "4")
	p.Run("limit", "set", "--shared", "1000000/s", "--concurrency", "50")
	b := openBrowser(t, p.Launch().URL())
	p.Dump("slow", 30) // they take a while to count as late

	findOneDeadLetter(b, p)
	deleteDuringAReplayIntoOverflow(b, p)
	readTheVerdict(b, p)
	purgeWithRequestsInFlight(b, p)
	close(answerSlow)
	slow := p.AwaitTenant("slow", "be empty", func(t admin.Tenant) bool { return t.Backlog+t.Held == 0 })
	sent := len(p.Receiver.Requests("slow"))
	rig.Check(t, rig.Want(sent == 4 && slow.Delivered == 4 && slow.Dropped == 26, "%d were sent, and %+v", sent, slow))
	b.awaitText("[data-stat=Waited]", "last 4 messages")
}

func findOneDeadLetter(b *browser, p *rig.Pool) {
	large := p.Next("large")
	large.Body = append(bytes.Repeat([]byte{0x08, 0xff}, 250_000), "the end"...)
	p.Publish(large)
	id := p.AwaitDead(1)[0].ID
	b.open("#/dead")
	b.awaitText("td[data-column=Body]", `\x08\xff`)

	// Each is its own tenant, since a lane whose every message is refused slows down.
	for i := range 100 {
		p.Publish(p.Next(fmt.Sprintf("a-name-that-is-long-and-differs-only-at-its-end-%d", i)))
	}
	b.awaitText(".filters", "Update: 101 now")
	b.awaitText("footer", "1–1 of 1")
	b.press(".filters", "Update")
	b.awaitText("footer", "1–50 of 101")
	b.fitsAPhone("dead-letters")
	b.enter("[name=id]", strconv.FormatInt(id, 10))
	b.awaitText("footer", "1–1 of 1")
	b.press("main", "Inspect")
	b.awaitText("pre.hex", "000000  08 ff 08 ff")
	b.fitsAPhone("message")
	saved := b.download("dialog", "Download")
	rig.Check(b.t, rig.Want(bytes.Equal(saved, large.Body), "the download has %d bytes, and is not the body", len(saved)))
	b.press("dialog", "Show all")
	b.awaitTrue(`document.querySelector('pre.hex').textContent.endsWith('the end')`)
	b.press("dialog", "Close")
}

// A pool that is full takes nothing in, and so keeps a replay under way for as long as the test needs.
func deleteDuringAReplayIntoOverflow(b *browser, p *rig.Pool) {
	const tenant, n = "bounded", 100
	p.Run("tenant", "pause", tenant)
	p.Run("tenant", "pause", "hog")
	p.Run("limit", "set", tenant, "--max-age", "1s", "--wait")
	p.Dump(tenant, n)
	p.AwaitTenant(tenant, "have only dead letters", func(t admin.Tenant) bool { return t.Dead == n })
	p.Run("limit", "set", tenant, "--max-backlog", "10", "--overflow", "drop", "--unset", "max-age", "--wait")
	for range 3 {
		m := p.Next("hog")
		m.Body = make([]byte, 400_000)
		p.Publish(m)
	}
	b.open("#/")
	b.awaitText(".verdict", "have reached WEIR_DELAY_MAX_BYTES")

	// Another operator starts the replay after this one has been asked about deleting all 201.
	b.open("#/dead")
	b.awaitText("footer", "of 201")
	b.press("main", "Delete all")
	b.awaitText("dialog", "Delete 201 dead letters?")
	other := b.newTab("#/dead?tenant=" + tenant)
	other.awaitText("footer", "of 100")
	other.press("main", "Replay matching")
	other.press("dialog", "Replay 100 dead letters")
	other.awaitText(".replay", "Replaying: 0 of 100")
	other.close()
	b.press("dialog", "Delete 201")
	b.awaitText("#toast", "Deleted 101 dead letters")
	b.awaitText("footer", "of 100")
	b.awaitText(".replay", "Replaying: 0 of 100")
	b.fitsAPhone("replay")
	b.press("main", "Delete all")
	b.awaitText("dialog", "That leaves out 100 being replayed")
	b.press("dialog", "Cancel")

	p.Run("tenant", "resume", "hog")
	b.awaitText(".replay", "Replayed 100 dead letters")
	b.awaitText("main", "No dead letters")
	p.AwaitTenant(tenant, "have all back", func(t admin.Tenant) bool { return t.Backlog+t.Held == n })
	b.open("#/tenant?name=" + tenant)
	b.awaitText("[data-stat='Dead letters']", "None kept")
	b.press("main", "Resume")
	p.AwaitAccepted(tenant, n)
}

func readTheVerdict(b *browser, p *rig.Pool) {
	b.open("#/")
	b.awaitText(".verdict", "A slow sink holds 1 tenant far below the limit: slow")
	b.awaitText(".pulse", "This needs a look")
	b.awaitTrue(`[...document.querySelectorAll('tr')].some(row => /^The pool\s+50 in flight\s+46\s/.test(row.innerText))`)
	b.awaitTrue(`[...document.querySelectorAll('tr')].some(row => /^The pool\s+1000000\/s\s+[\d,]+\s/.test(row.innerText))`)
	b.fitsAPhone("verdict")

	const paused = "pool is paused: nothing is being sent"
	b.press("main", "Pause pool")
	b.press("dialog", "Pause pool")
	b.awaitText(".verdict", paused)
	top := p.Run("top", "--once")
	rig.Check(b.t, rig.Want(strings.Contains(top, "This needs a look") && strings.Contains(top, paused), "weir top shows:\n%s", top))
	for _, page := range []string{"Tenants", "Rules", "Dead letters", "Overview"} {
		b.press("nav", page)
		b.awaitText("h1", page)
		b.awaitText(".pulse", "This needs a look")
	}
	b.press("main", "Resume pool")
	b.awaitTrue(`!document.querySelector('.verdict').innerText.includes('paused')`)
	b.press(".verdict li:has([href*=concurrency])", "list them")
	b.awaitText("footer", "1–1 of 1")
}

func purgeWithRequestsInFlight(b *browser, p *rig.Pool) {
	b.press("main", "slow")
	b.press("main", "Purge…")
	b.awaitText("dialog", "A dry run found 26 waiting messages")
	// Cancel comes once the purge is on its way, and must not pass for having stopped it.
	stayed := evaluate[bool](b, `{ const [cancel, drop] = document.querySelectorAll('dialog button'); drop.click(); cancel.click(); document.querySelector('dialog').open }`)
	rig.Check(b.t, rig.Want(stayed, "a purge under way seemed to be cancelled"))
	b.awaitText("#toast", "Dropped 26 messages")
	p.AwaitTenant("slow", "have only its calls in flight", func(t admin.Tenant) bool { return t.Backlog+t.Held == 4 })
}
