// Package trim plans the removal of what a shard no longer needs from the inbox and the delay log.
//
// A round's bounds are taken together with a commit, and used only once that commit is confirmed.
// Nothing below them is ever needed again, by any owner, so a round is safe however late it lands.
package trim

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/store"
)

const (
	// Rounds are every apart, or more if the broker is slow at them.
	every, atLeastEvery = time.Second, 30 * time.Second
	// A draining tenant's delivered records gather for gatherFor before a trim, and for a
	// second more for each scanned messages in the worker's backlogs.
	gatherFor, scanned = 5 * time.Second, 20_000
	roundTenants       = 32
	surveyEvery        = time.Minute
	// prefix stands for all tenants of a log of which only a prefix can be cut.
	prefix = ""
)

// Backlogs is what a Planner needs to know of its shard's tenants.
type Backlogs interface {
	// Floor is the least offset that the tenant's runs in memory need. If it has more runs,
	// unpaged names the last one in memory.
	Floor(tenant string) (floor int64, unpaged *store.RunKey)
	HasBacklog(tenant string) bool
}

// Round is planned in the loop and carried out beside it.
type Round struct {
	// Inbox is zero if the inbox needs no trim. Nothing at or after End may be cut from the delay log.
	Inbox, End broker.Position
	// Floors holds, for each tenant to trim, the least offset that its runs in memory need.
	Floors map[string]int64
	// Unpaged names the last run in memory of those tenants that have more.
	Unpaged []store.RunKey
	// Prefix asks for the shard's prefix to be cut; Survey, for a look at what the log holds.
	Prefix, Survey bool
}

// Result is what a round found.
type Result struct {
	// Cut is where the prefix was cut.
	Cut int64
	// End and Tenants are the survey's.
	End     broker.Position
	Tenants []string
}

// Planner is one shard's.
type Planner struct {
	perTenant bool
	// end is a place in the delay log that every append not yet indexed lies at or after.
	end broker.Position
	// due says when each tenant with delivered records is due for a trim.
	due map[string]when.Instant
	// inbox is the last bound used on the inbox.
	inbox             broker.Position
	busy              bool
	roundAt, surveyAt when.Instant
}

// New returns a planner for a delay log that is trimmed by tenant, or only by prefix.
func New(perTenant bool) Planner {
	return Planner{perTenant: perTenant, due: make(map[string]when.Instant)}
}

// Pause is how long delivered records gather in a worker with that backlog, draining at that rate.
// It grows with the backlog where the log is trimmed by tenant, since NATS then reads all that the
// tenant has left, and nobody else can read meanwhile. It ends once about a quarter has drained.
func (p *Planner) Pause(backlog int64, perSecond float64) time.Duration {
	if !p.perTenant {
		return gatherFor
	}
	return gatherFor + time.Duration(float64(backlog)/max(scanned, 4*perSecond)*float64(time.Second))
}

func (p *Planner) key(tenant string) string {
	if p.perTenant {
		return tenant
	}
	return prefix
}

// Wanted reports whether a trim of the tenant's records is planned.
func (p *Planner) Wanted(tenant string) bool { return p.due[p.key(tenant)] != 0 }

// Want plans a trim of the tenant's records.
func (p *Planner) Want(tenant string, at when.Instant) { p.due[p.key(tenant)] = at }

// Appended notes the end of the delay log, once what was appended before it is indexed.
func (p *Planner) Appended(end broker.Position) { p.end = end }

// Plan must be called as the shard's changes are taken for a commit, with the first inbox record
// that is still needed. It returns nil if no round is due, and then none until Done or Failed.
func (p *Planner) Plan(now when.Instant, inbox broker.Position, backlogs Backlogs) *Round {
	if p.busy || now < p.roundAt {
		return nil
	}
	r := &Round{End: p.end, Survey: now >= p.surveyAt, Floors: make(map[string]int64)}
	if inbox != p.inbox {
		r.Inbox = inbox
	}
	for tenant, due := range p.due {
		if due > now || len(r.Floors) == roundTenants || p.end == (broker.Position{}) {
			continue
		}
		if delete(p.due, tenant); tenant == prefix {
			r.Prefix = true
			continue
		}
		floor, unpaged := backlogs.Floor(tenant)
		if r.Floors[tenant] = floor; unpaged != nil {
			r.Unpaged = append(r.Unpaged, *unpaged)
		}
	}
	if p.busy = r.Inbox != (broker.Position{}) || len(r.Floors) > 0 || r.Prefix || r.Survey; !p.busy {
		return nil
	}
	return r
}

// Failed has the round's work done again.
func (p *Planner) Failed(now when.Instant, r *Round) {
	p.busy, p.roundAt = false, now.Add(every)
	for tenant := range r.Floors {
		p.due[tenant] = now
	}
	if r.Prefix {
		p.due[prefix] = now
	}
}

// Done rests for ten times what the round took, so that trimming cannot keep the broker busy.
func (p *Planner) Done(now when.Instant, r *Round, took time.Duration) {
	p.busy, p.roundAt = false, now.Add(min(max(10*took, every), atLeastEvery))
	if r.Inbox != (broker.Position{}) {
		p.inbox = r.Inbox
	}
}

// Surveyed takes what a survey found. No append may be in flight: it could lie below the end found.
func (p *Planner) Surveyed(now when.Instant, r *Round, found Result, backlogs Backlogs) {
	p.surveyAt = now.Add(surveyEvery)
	if r.End == p.end {
		p.end = found.End
	}
	// What an earlier owner left behind belongs to no backlog.
	for _, tenant := range found.Tenants {
		if !backlogs.HasBacklog(tenant) {
			p.due[tenant] = now
		}
	}
	if !p.perTenant {
		p.due[prefix] = now
	}
}
