package admin

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// Level says how bad things are.
type Level string

// The levels, from the best.
const (
	Fine      Level = "fine"
	Attention Level = "attention" // messages are later than their limits make them
	Trouble   Level = "trouble"   // the pool cannot do its job
)

// Verdict answers whether anything is wrong. A backlog that waits on its limit never is.
type Verdict struct {
	Level    Level     `json:"level" enum:"fine,attention,trouble"`
	Title    string    `json:"title"`
	Findings []Finding `json:"findings" doc:"The worst first."`
}

// Finding is one thing that is wrong.
type Finding struct {
	Cause   string   `json:"cause" doc:"workers, owner, stalled, not-ready, lost, pause, worker-lost, hand-over, lag, slots, dead-letters, sink, concurrency or url."`
	Level   Level    `json:"level" enum:"attention,trouble"`
	Text    string   `json:"text"`
	Tenants []string `json:"tenants,omitempty" doc:"Those that have waited longest. The cause is then a waiting_on that lists them all."`
}

const (
	// late is how long messages may wait for something other than their limits.
	late       = 10 * time.Second
	lateSource = 10_000
	staleLag   = 30 * time.Second
	// Lost messages and lost workers leave no lasting sign, and so are reported for this long.
	rememberLost, rememberEvicted = time.Hour, 10 * time.Minute
	// Of the tenants that have waited longest, a finding judges and names this many.
	judgedTenants, namedTenants = 100, 3
)

func (v *Verdict) add(level Level, cause, format string, args ...any) *Finding {
	v.Findings = append(v.Findings, Finding{Cause: cause, Level: level, Text: fmt.Sprintf(format, args...)})
	return &v.Findings[len(v.Findings)-1]
}

// Verdict is that of Overview, without the counts that take a scan.
func (s *Service) Verdict(ctx context.Context) (Verdict, error) {
	view, err := s.view(ctx)
	if err != nil {
		return Verdict{}, err
	}
	o, err := s.judged(ctx, view)
	return o.Verdict, err
}

func (s *Service) judge(ctx context.Context, o *Overview, view store.View) (Verdict, error) {
	v := o.VerdictOnWorkers()
	v.judgeEvictions(view)
	err := cmp.Or(s.nameUnowned(ctx, &v, view), s.judgeCounters(ctx, &v, o.Now), s.judgeTenants(ctx, &v, view))
	return v.concluded(), err
}

// VerdictOnWorkers is the part of the verdict that the rest of the overview shows.
func (o *Overview) VerdictOnWorkers() Verdict {
	v := Verdict{Findings: []Finding{}}
	v.judgeWorkers(o)
	v.judgeShards(o)
	v.judgeLag(o)
	return v.concluded()
}

func (v *Verdict) concluded() Verdict {
	slices.SortStableFunc(v.Findings, func(a, b Finding) int { return b.Level.Rank() - a.Level.Rank() })
	if v.Level = Fine; len(v.Findings) > 0 {
		v.Level = v.Findings[0].Level
	}
	v.Title = [...]string{"Nothing is wrong", "This needs a look", "Something is wrong"}[v.Level.Rank()]
	return *v
}

// Rank is 0 for Fine, 1 for Attention and 2 for Trouble.
func (l Level) Rank() int { return slices.Index([]Level{Fine, Attention, Trouble}, l) }

func (v *Verdict) judgeWorkers(o *Overview) {
	if !o.running() {
		v.add(Trouble, "workers", "no worker is running")
	}
	if err := store.Known().CheckPool(o.Format); err != nil {
		v.add(Trouble, "workers", "%v", err)
	}
	for _, w := range o.Workers {
		switch {
		case !w.Live && o.running():
			v.add(Trouble, "workers", "worker %s has been silent for %s", w.Name, roughly(w.SeenSeconds))
		case w.Live && w.Leaving && len(w.Shards) > 0:
			v.add(Attention, "hand-over", "worker %s is handing over %s, with %s to finish",
				w.Name, count(int64(len(w.Shards)), "shard"), count(int64(w.SlotsUsed), "call"))
		}
	}
	v.judgeProblems(o.Workers)
	if o.Paused {
		v.add(Attention, "pause", "the pool is paused: nothing is being sent")
	}
}

func (v *Verdict) judgeEvictions(view store.View) {
	var named []store.WorkerID
	for _, w := range view.Workers {
		gone := w.Status.Evicted
		if view.Now.Sub(gone.At) > rememberEvicted || slices.Contains(named, gone.Worker) ||
			slices.ContainsFunc(view.Workers, func(w store.WorkerRow) bool { return w.ID == gone.Worker }) {
			continue
		}
		named = append(named, gone.Worker)
		v.add(Attention, "worker-lost", "worker %s stopped without handing over, %s ago; some of its messages may have been sent twice",
			asText(gone.Name), roughly(seconds(view.Now.Sub(gone.At))))
	}
}

var digits = regexp.MustCompile(`\d+`)

// judgeProblems gives one finding to all problems that end in the same words. When a broker stops,
// each job of each shard on each worker has one.
func (v *Verdict) judgeProblems(workers []Worker) {
	type alike struct {
		cause, first string
		problems     int
		workers      []string
	}
	var groups []*alike
	for _, w := range workers {
		for _, problem := range w.Problems {
			if !w.Live || w.Leaving && strings.HasPrefix(problem, "stopping:") {
				continue
			}
			cause := digits.ReplaceAllString(problem[strings.LastIndex(problem, ": ")+1:], "")
			i := slices.IndexFunc(groups, func(g *alike) bool { return g.cause == cause })
			if i < 0 {
				i, groups = len(groups), append(groups, &alike{cause: cause, first: problem})
			}
			g := groups[i]
			if g.problems++; !slices.Contains(g.workers, w.Name) {
				g.workers = append(g.workers, w.Name)
			}
		}
	}
	for _, g := range groups {
		who := "worker " + g.workers[0]
		if len(g.workers) > 1 {
			who = count(int64(len(g.workers)), "worker")
		}
		if f := v.add(Trouble, "not-ready", "%s: %s", who, g.first); g.problems > len(g.workers) {
			f.Text += fmt.Sprintf(" (and %d more like it)", g.problems-1)
		}
	}
}

func (v *Verdict) judgeShards(o *Overview) {
	var unowned, stalled int
	for _, shard := range o.Shards {
		if shard.Owner == 0 {
			unowned++
		} else if shard.Stalled {
			stalled++
		}
	}
	if stalled > 0 {
		v.add(Trouble, "stalled", "shards that cannot read on, and so stop intake: %d of %d", stalled, len(o.Shards))
	}
	if unowned > 0 && o.running() {
		v.add(Trouble, string(WaitingOnOwner), "shards without a live owner: %d of %d", unowned, len(o.Shards))
	}
}

// nameUnowned adds to the finding on shards without an owner the tenants that wait for one.
func (s *Service) nameUnowned(ctx context.Context, v *Verdict, view store.View) error {
	i := slices.IndexFunc(v.Findings, func(f Finding) bool { return f.Cause == string(WaitingOnOwner) })
	if i < 0 {
		return nil
	}
	_, unowned := shardsOf(view)
	rows, _, err := s.longestWaiting(ctx, store.TenantQuery{Shards: unowned})
	v.Findings[i].Tenants = firstNames(rows)
	return err
}

func (v *Verdict) judgeLag(o *Overview) {
	if !o.running() {
		return
	}
	switch lag := o.Lag; {
	case o.Now.Sub(lag.MeasuredAt) >= staleLag:
		v.add(Attention, "lag", "lag has not been measured lately")
	case lag.Source >= lateSource:
		v.add(Attention, "lag", "the source holds %s", count(lag.Source, "unread message"))
	case lag.InboxOldestSeconds >= late.Seconds():
		v.add(Attention, "lag", "an inbox is %s behind", roughly(lag.InboxOldestSeconds))
	}
	if o.Lag.ReadyTenants > 0 && slices.ContainsFunc(o.Workers, func(w Worker) bool { return w.Live && w.SlotsUsed >= w.Slots }) {
		v.add(Attention, "slots", "a worker has no free slot, with %s ready to send", count(o.Lag.ReadyTenants, "tenant"))
	}
}

// judgeCounters takes a few dead letters for part of normal work.
func (s *Service) judgeCounters(ctx context.Context, v *Verdict, now time.Time) error {
	minutes, err := s.store.Minutes(ctx, "", now.Add(-rememberLost), now.Add(time.Minute))
	if err != nil {
		return fmt.Errorf("read counters: %w", err)
	}
	var all, latest store.Counters
	for _, m := range minutes {
		if all.Add(m.Counters); now.Sub(m.At) < 2*time.Minute {
			latest.Add(m.Counters)
		}
	}
	if all.Lost > 0 {
		v.add(Trouble, "lost", "%s vanished from the broker in the last hour", count(all.Lost, "waiting message"))
	}
	if latest.Dead >= max(10, latest.Delivered/20) {
		v.add(Attention, "dead-letters", "%s became dead letters in the last two minutes", count(latest.Dead, "message"))
	}
	return nil
}

// judgeTenants reads the tenants once if none is late.
func (s *Service) judgeTenants(ctx context.Context, v *Verdict, view store.View) error {
	causes := []store.WaitingOn{store.WaitingOnSink, store.WaitingOnConcurrency, store.WaitingOnURL}
	texts := []string{"the sink refuses the messages of %s", "a slow sink holds %s far below the limit", "no rule gives a URL to %s"}
	owned, _ := shardsOf(view)
	q := store.TenantQuery{WaitingOn: causes, Shards: owned, OldestBy: view.Now.Add(-late)}
	_, left, err := s.longestWaiting(ctx, q)
	for i := 0; i < len(causes) && left > 0 && err == nil; i++ {
		var rows []store.Tenant
		var total int64
		q.WaitingOn = causes[i : i+1]
		if rows, total, err = s.longestWaiting(ctx, q); err != nil {
			break
		}
		if left -= total; causes[i] == store.WaitingOnConcurrency {
			judged := len(rows)
			rows, err = s.farBelowLimit(ctx, rows, view.Now)
			total = total * int64(len(rows)) / int64(max(judged, 1))
		}
		if total > 0 {
			v.add(Attention, string(causes[i]), texts[i], count(total, "tenant")).Tenants = firstNames(rows)
		}
	}
	return err
}

// farBelowLimit keeps the tenants that get under half of their limit, or have none.
func (s *Service) farBelowLimit(ctx context.Context, rows []store.Tenant, now time.Time) ([]store.Tenant, error) {
	err := s.withRules(ctx, func(rules *policy.Set) error {
		rows = slices.DeleteFunc(rows, func(t store.Tenant) bool {
			allowed := allowedRate(rules.Resolve(t.Tenant, now).Limits, t.Counters)
			return allowed != nil && t.Status.Rate >= *allowed/2
		})
		return nil
	})
	return rows, err
}

func (s *Service) longestWaiting(ctx context.Context, q store.TenantQuery) ([]store.Tenant, int64, error) {
	q.Sort, q.Limit = store.ByOldest, judgedTenants
	rows, total, err := s.store.Tenants(ctx, q)
	if err != nil {
		return nil, 0, fmt.Errorf("list tenants: %w", err)
	}
	return rows, total, nil
}

func firstNames(rows []store.Tenant) []string {
	return mapped(rows[:min(len(rows), namedTenants)], func(t store.Tenant) string { return t.Tenant })
}

func count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

func roughly(seconds float64) time.Duration { return time.Duration(seconds) * time.Second }
