// Package trim plans the removal of what a shard no longer needs from the inbox and the delay log.
//
// A round's bounds are taken together with a commit, and used only once that commit is confirmed.
// Nothing below them is ever needed again, by any owner, so a round is safe however late it lands.
package trim

import (
	"slices"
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
	// A round trims roundTenants. In a hurry it takes as many as the broker does in about a second.
	roundTenants, mostTenants = 32, 4096
	surveyEvery               = time.Minute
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

	// garbage has what the round removes, by tenant.
	garbage map[string]int64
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

	// garbage has the bytes of each tenant's finished messages that no round has taken yet. inherited
	// are an earlier owner's, until a survey finds whose they are. total adds a round's to both.
	garbage          map[string]int64
	inherited, total int64
	// A planner in a hurry trims up to hurried tenants a round, and rests only after a failure, until retryAt.
	hurry   bool
	hurried int
	retryAt when.Instant
}

// New returns a planner for a delay log that is trimmed by tenant, or only by prefix.
func New(perTenant bool) Planner {
	return Planner{perTenant: perTenant, due: make(map[string]when.Instant), garbage: make(map[string]int64), hurried: roundTenants}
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

// Finished counts the bytes of a message whose record is garbage now. Its tenant must be Wanted.
// Where only a prefix can be cut nothing is counted, since moving runs keeps the garbage in proportion.
func (p *Planner) Finished(tenant string, bytes int64) {
	if p.perTenant {
		p.garbage[tenant] += bytes
		p.total += bytes
	}
}

// Inherit takes the last owner's Garbage.
func (p *Planner) Inherit(bytes int64) { p.inherited, p.total = p.inherited+bytes, p.total+bytes }

// Garbage is about how many bytes trims have yet to remove.
func (p *Planner) Garbage() int64 { return p.total }

// Hurry says whether garbage has to go as fast as the broker can remove it, whatever that costs.
func (p *Planner) Hurry(hurry bool) { p.hurry = hurry }

// Appended notes the end of the delay log, once what was appended before it is indexed.
func (p *Planner) Appended(end broker.Position) { p.end = end }

// Plan must be called as the shard's changes are taken for a commit, with the first inbox record
// that is still needed. It returns nil if no round is due, and then none until Done or Failed.
func (p *Planner) Plan(now when.Instant, inbox broker.Position, backlogs Backlogs) *Round {
	hurry, most := p.hurry && len(p.garbage) > 0 && now >= p.retryAt, roundTenants
	if p.busy || now < p.roundAt && !hurry {
		return nil
	}
	if hurry {
		most = p.hurried
	}
	r := &Round{End: p.end, Survey: now >= p.surveyAt, Floors: make(map[string]int64), garbage: make(map[string]int64)}
	if inbox != p.inbox {
		r.Inbox = inbox
	}
	for tenant, due := range p.due {
		if len(r.Floors) == most || p.end == (broker.Position{}) {
			break
		}
		if due > now && (!hurry || backlogs.HasBacklog(tenant) && p.garbage[tenant]*int64(len(p.garbage)) < p.total/2) {
			continue // even in a hurry, a tenant that is still draining has to be worth it
		}
		if delete(p.due, tenant); tenant == prefix {
			r.Prefix = true
			continue
		}
		r.garbage[tenant] = p.garbage[tenant]
		delete(p.garbage, tenant)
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
	p.busy, p.roundAt, p.retryAt, p.hurried = false, now.Add(every), now.Add(every), roundTenants
	for tenant := range r.Floors {
		p.due[tenant] = now
		p.garbage[tenant] += r.garbage[tenant]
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
	for _, bytes := range r.garbage {
		p.total -= bytes
	}
	if n := len(r.Floors); n >= roundTenants {
		p.hurried = max(min(int(time.Duration(n)*time.Second/max(took, 1)), 2*n, mostTenants), roundTenants)
	}
}

// Surveyed takes what a survey found. No append may be in flight: it could lie below the end found.
func (p *Planner) Surveyed(now when.Instant, r *Round, found Result, backlogs Backlogs) {
	p.surveyAt = now.Add(surveyEvery)
	if r.End == p.end {
		p.end = found.End
	}
	// What an earlier owner left behind belongs to no backlog.
	left := slices.DeleteFunc(slices.Clone(found.Tenants), backlogs.HasBacklog)
	p.total -= p.inherited
	for _, tenant := range left {
		p.due[tenant] = now
		p.Finished(tenant, p.inherited/int64(len(left)))
	}
	p.inherited = 0
	if !p.perTenant {
		p.due[prefix] = now
	}
}
