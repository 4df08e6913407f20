package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

// TestDashboardCounts holds what the page says it has done against what reaches the sink.
func TestDashboardCounts(t *testing.T) {
	p := rig.New(t, rig.KafkaKeyed, "WEIR_DEFAULT_LIMIT=unlimited")
	p.Receiver.Script(func(r rig.Request) (a rig.Answer) {
		if r.Tenant == "slow" {
			a.Delay = 25 * time.Second
		} else if r.Tenant != "bounded" {
			a.Status = http.StatusUnprocessableEntity
		}
		return a
	})
	b := openBrowser(t, p.Launch().URL())
	findOneDeadLetter(b, p)
	replayIntoOverflowAndDelete(b, p)
	purgeWithRequestsInFlight(b, p)
}

func findOneDeadLetter(b *browser, p *rig.Pool) {
	large := p.Next("large")
	large.Body = append(bytes.Repeat([]byte{0x08, 0xff}, 100_000), "the end"...)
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
	b.press("dialog", "Show all")
	b.awaitTrue(`document.querySelector('pre.hex').textContent.endsWith('the end')`)
	b.press("dialog", "Close")
}

func replayIntoOverflowAndDelete(b *browser, p *rig.Pool) {
	const tenant, n = "bounded", 100
	p.Run("tenant", "pause", tenant)
	p.Run("limit", "set", tenant, "--max-age", "1s", "--wait")
	p.Dump(tenant, n)
	p.AwaitTenant(tenant, "have only dead letters", func(t admin.Tenant) bool { return t.Dead == n })
	p.Run("limit", "set", tenant, "10/s", "--max-backlog", "10", "--overflow", "drop", "--unset", "max-age", "--wait")

	b.open("#/dead?tenant=" + tenant)
	b.awaitText("footer", "of 100")
	b.press("main", "Replay matching")
	b.press("dialog", "Replay 100 dead letters")
	b.awaitNoDialog()
	b.open("#/dead")
	b.awaitText("footer", " of ")
	b.press("main", "Delete all")
	b.press("dialog", "Delete ")
	b.awaitText("#toast", "Deleted 101 dead letters")

	p.AwaitTenant(tenant, "have all back", func(t admin.Tenant) bool { return t.Backlog+t.Held == n })
	p.Run("limit", "set", tenant, "200/s")
	p.Run("tenant", "resume", tenant)
	p.AwaitAccepted(tenant, n)
}

func purgeWithRequestsInFlight(b *browser, p *rig.Pool) {
	p.Run("limit", "set", "slow", "--concurrency", "4", "--wait")
	p.Dump("slow", 30)
	p.AwaitTenant("slow", "have calls in flight", func(t admin.Tenant) bool { return t.Received == 30 && t.WaitingOn == "concurrency" })
	b.open("#/")
	b.awaitText(".verdict", "A slow sink holds 1 tenant far below the limit: slow")
	b.awaitText(".pulse", "This needs a look")
	b.fitsAPhone("verdict")
	b.press(".verdict", "slow")
	b.press("main", "Purge…")
	b.awaitText("dialog", "waiting or in flight")
	// Cancel comes once the purge is on its way, and must not pass for having stopped it.
	stayed := evaluate[bool](b, `{ const [cancel, drop] = document.querySelectorAll('dialog button'); drop.click(); cancel.click(); document.querySelector('dialog').open }`)
	rig.Check(b.t, rig.Want(stayed, "a purge under way seemed to be cancelled"))
	b.awaitText("#toast", "The others had been sent, or are still in flight")
	sent := len(p.Receiver.Requests("slow"))
	b.awaitText("#toast", fmt.Sprintf("Dropped %d messages", 30-sent))
	rig.Check(b.t, rig.Want(p.Tenant("slow").Dropped == int64(30-sent), "%d were sent, and %+v", sent, p.Tenant("slow")))
}
