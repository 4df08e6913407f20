package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

// freeze is a time for which the owner of those tenants stood still, and lost its leases.
type freeze struct {
	tenants        []string
	frozen, thawed time.Time
}

// lostCommits records that the tenants' owners may have committed nothing since the fault began, and now send no more.
func (s *storm) lostCommits(tenants []string) {
	s.crashes = append(s.crashes, rig.Crash{Tenants: tenants, From: s.committed, To: time.Now()})
}

func (s *storm) judge(limitedUntil time.Time) {
	h := s.History()
	rig.Check(s.t, h.CheckLoss(), h.CheckOrder(checker.Strict, 0), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
	arrived := len(h.Requests)
	for _, f := range s.freezes {
		h.Requests = f.withoutLate(h.Requests)
	}
	late := arrived - len(h.Requests)
	rig.Check(s.t, rig.CheckRepeats(h, s.crashes...)...)

	rig.Check(s.t, rig.CheckLimit(h, quietLimit, 1, checker.Scope{Tenants: quiet, To: limitedUntil}))
	for _, tenant := range backlogged {
		for _, limit := range tenant.limits {
			rig.Check(s.t, rig.CheckLimit(h, limit, 1, checker.Scope{Tenants: []string{tenant.name}, To: limitedUntil}))
		}
	}
	totals := s.Overview().Totals
	rig.Check(s.t, rig.Want(totals.Lost == 0 && totals.Received == int64(len(h.Published)) && totals.Delivered == totals.Received,
		"%d messages were published, and the pool counted %+v", len(h.Published), totals))

	s.t.Logf("%d faults in %v: %d messages, %d duplicates, %d late requests; longest pause %v\n%s",
		len(s.dealt), limitedUntil.Sub(s.dealt[0].began).Round(time.Second), len(h.Published), len(h.Duplicates()), late,
		rig.LongestPause(h.Requests, s.dealt[0].began, limitedUntil), s.summary(h))
}

// withoutLate leaves out what the frozen worker had begun: for each of its tenants one request after the
// thaw, for the message that was next when it froze.
func (f freeze) withoutLate(requests []checker.Request) []checker.Request {
	for _, tenant := range f.tenants {
		seen, next := map[string]bool{}, ""
		for i, r := range requests {
			if r.Tenant != tenant || !r.Accepted {
				continue
			}
			if r.ID == next && !r.At.Before(f.thawed) {
				requests = slices.Delete(requests, i, i+1)
				break
			}
			if next == "" && !seen[r.ID] && r.At.After(f.frozen) {
				next = r.ID
			}
			seen[r.ID] = true
		}
	}
	return requests
}

// measure holds a long storm to the figures that need an idle machine.
func (s *storm) measure() {
	for _, d := range s.dealt {
		took := d.settled.Sub(d.mended)
		rig.Check(s.t, rig.Want(took < 45*time.Second, "the pool took %v to recover from %s at %v", took, d.name, d.began))
	}
	for _, w := range s.Workers() {
		peak := w.PeakRSS()
		s.t.Logf("a worker's peak memory: %d MB", peak/1e6)
		rig.Check(s.t, rig.Want(peak < 200e6, "worker %d took %d MB", w.PID(), peak/1e6))
	}
	// Windows release their units in bursts, which a calm is too short to measure. These two release them evenly.
	for _, tenant := range backlogged[:2] {
		var sent, due float64
		for _, d := range s.dealt {
			for _, r := range s.Receiver.Requests(tenant.name) {
				if within(r.At, d.settled, d.ended) {
					sent++
				}
			}
			due += float64(tenant.limits[0].Count) * float64(d.ended.Sub(d.settled)) / float64(tenant.limits[0].Period)
		}
		s.t.Logf("between faults, %q used %.1f%% of its rate", tenant.name, 100*sent/due)
	}
}

func (s *storm) summary(h checker.History) string {
	type row struct {
		count, duplicates int
		pause, recovery   time.Duration
	}
	rows, duplicates := map[string]row{}, h.Duplicates()
	for _, d := range s.dealt {
		r := rows[d.name]
		r.count++
		for _, duplicate := range duplicates {
			if within(duplicate.At, d.began, d.ended) {
				r.duplicates++
			}
		}
		r.pause = max(r.pause, rig.LongestPause(h.Requests, d.began, d.ended))
		r.recovery = max(r.recovery, d.settled.Sub(d.mended))
		rows[d.name] = r
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "fault\tdealt\tduplicates\tlongest pause\tlongest recovery")
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		r := rows[name]
		fmt.Fprintf(table, "%s\t%d\t%d\t%.1fs\t%.1fs\n", name, r.count, r.duplicates, r.pause.Seconds(), r.recovery.Seconds())
	}
	rig.Must(s.t, table.Flush())
	return text.String()
}
