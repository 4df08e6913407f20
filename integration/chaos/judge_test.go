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

const (
	// uncommitted is how far back the deliveries of a crashed worker may be repeated: about a second.
	uncommitted = time.Second + jitter
	// landsWithin is how soon after its worker wakes a begun request arrives.
	landsWithin = 2 * time.Second
)

// crash is a span whose deliveries to those tenants may not have been committed, so that each may come once more.
type crash struct {
	tenants  []string
	from, to time.Time
}

// freeze is a time for which the owner of those tenants stood still, and lost its leases.
type freeze struct {
	tenants        []string
	frozen, thawed time.Time
}

// lostCommits records that the tenants' owners committed nothing after began, and sent nothing after silenced.
func (s *storm) lostCommits(tenants []string, began, silenced time.Time) {
	s.crashes = append(s.crashes, crash{tenants, began.Add(-uncommitted), silenced.Add(jitter)})
}

func (s *storm) judge(limitedUntil time.Time) {
	h := s.History()
	rig.Check(s.t, h.CheckLoss(), h.CheckOrder(checker.Strict, 0), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
	arrived := len(h.Requests)
	for _, f := range s.freezes {
		h.Requests = f.withoutLate(h.Requests)
	}
	late := arrived - len(h.Requests)
	rig.Check(s.t, h.CheckDuplicates(s.explainedDuplicates(h.Requests)))

	rig.Check(s.t, h.CheckLimit(quietLimit, checker.Scope{Tenants: quiet, To: limitedUntil, Jitter: s.jitterSoFar()}))
	for _, tenant := range backlogged {
		for _, limit := range tenant.limits {
			rig.Check(s.t, h.CheckLimit(limit, checker.Scope{Tenants: []string{tenant.name}, To: limitedUntil, Jitter: s.jitterSoFar()}))
		}
	}
	use := s.leastUse(h)
	// The spans are short, and hold the prepaid units that crashes forfeit.
	rig.Check(s.t, rig.Want(use >= 0.7, "between faults a backlogged tenant used only %.0f%% of its limit", 100*use))
	for _, d := range s.dealt {
		took := d.settled.Sub(d.mended)
		rig.Check(s.t, rig.Want(took < recoverWithin, "the pool took %v to recover from %s at %v", took, d.name, d.began))
	}
	totals := s.Overview().Totals
	rig.Check(s.t, rig.Want(totals.Lost == 0 && totals.Received == int64(len(h.Published)) && totals.Delivered == totals.Received,
		"%d messages were published, and the pool counted %+v", len(h.Published), totals))

	s.t.Logf("%d faults in %v: %d messages, %d duplicates, %d late requests; longest pause %v; least use between faults %.0f%%; jitter %v\n%s",
		len(s.dealt), limitedUntil.Sub(s.dealt[0].began).Round(time.Second), len(h.Published), len(h.Duplicates()), late,
		longestPause(h.Requests, s.dealt[0].began, limitedUntil), 100*use, s.jitterSoFar().Round(time.Millisecond), s.summary(h))
}

// withoutLate leaves out what the frozen worker had begun: for each of its tenants one request, just after the
// thaw, for the message that was next when it froze.
func (f freeze) withoutLate(requests []checker.Request) []checker.Request {
	for _, tenant := range f.tenants {
		seen, next := map[string]bool{}, ""
		for i, r := range requests {
			if r.Tenant != tenant || !r.Accepted {
				continue
			}
			if r.ID == next && within(r.At, f.thawed, f.thawed.Add(landsWithin)) {
				requests = slices.Delete(requests, i, i+1)
				break
			}
			if next == "" && !seen[r.ID] && r.At.After(f.frozen.Add(jitter)) {
				next = r.ID
			}
			seen[r.ID] = true
		}
	}
	return requests
}

// explainedDuplicates counts the duplicates whose previous delivery fell in a crash, and reports the others.
func (s *storm) explainedDuplicates(requests []checker.Request) (explained int) {
	delivered := map[checker.Ref]time.Time{}
	for _, r := range requests {
		ref := checker.Ref{Tenant: r.Tenant, ID: r.ID}
		before, repeated := delivered[ref]
		if r.Accepted {
			delivered[ref] = r.At
		}
		if !repeated {
			continue
		}
		if slices.ContainsFunc(s.crashes, func(c crash) bool { return slices.Contains(c.tenants, r.Tenant) && within(before, c.from, c.to) }) {
			explained++
		} else {
			s.t.Errorf("no fault explains that %v came at %v and again at %v", ref, before.UTC(), r.At.UTC())
		}
	}
	return explained
}

// leastUse returns the share of its rate that the worst-off bucket had in the calms. Windows release their units
// in bursts, which a calm is too short to measure; settle has seen them move after each fault.
func (s *storm) leastUse(h checker.History) float64 {
	var shares []float64
	for _, tenant := range backlogged {
		limit := tenant.limits[0]
		if len(tenant.limits) > 1 || limit.Algorithm > checker.LeakyBucket {
			continue
		}
		share := 0.0
		for _, d := range s.dealt {
			use, err := h.Use(limit, checker.Scope{Tenants: []string{tenant.name}, From: d.settled, To: d.ended})
			rig.Must(s.t, err)
			share += min(use[tenant.name], 1) / float64(len(s.dealt))
		}
		shares = append(shares, share)
	}
	return slices.Min(shares)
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
		r.pause = max(r.pause, longestPause(h.Requests, d.began, d.ended))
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
