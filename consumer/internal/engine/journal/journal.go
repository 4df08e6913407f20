// Package journal keeps the counters that the rows of a shard's tenants lack. A row costs Postgres
// more than a message costs the broker. So among thousands of tenants that have nothing else to
// store, a commit writes one page of the journal instead, and the rows catch up at their own pace.
// A class has a row too, and counts here as a tenant with its lane's name.
package journal

import (
	"fmt"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
)

const (
	format = 1
	// A tenant's row catches up once it lacks worthARow messages, or has lacked any for maxArrears.
	worthARow  = 100
	maxArrears = 20 * time.Second
)

// Journal is one shard's. The zero value is empty.
type Journal struct {
	arrears map[string]*arrears
	// oldest has them by age, and may have some that are settled.
	oldest leaky.Queue[*arrears]
	// changed are those for the next page, and added is what their counters have gained in all.
	changed []*arrears
	added   store.Counters
	// The store has the pages from firstPage to before nextPage.
	firstPage, nextPage int64
	compacting          bool
	// allowance is how many rows may catch up early, as of allowedAt.
	allowance float64
	allowedAt when.Instant
}

// arrears is an entry of the journal. It replaces the tenant's earlier ones.
type arrears struct {
	tenant   string
	counters store.Counters
	// open stands in for the count in the tenant's row.
	open int64
	// settled says that the row has caught up.
	settled bool

	// page is the first to have an entry since the row was written.
	page  int64
	since when.Instant
}

// Len counts the tenants whose rows are behind.
func (j *Journal) Len() int { return len(j.arrears) }

// Has reports whether the tenant's row is behind.
func (j *Journal) Has(tenant string) bool { return j.arrears[tenant] != nil }

// All yields those tenants, and how many open messages each has.
func (j *Journal) All(yield func(tenant string, open int64) bool) {
	for tenant, a := range j.arrears {
		if !yield(tenant, a.open) {
			return
		}
	}
}

// Note takes what a tenant's counters have gained, and how many open messages it has now. If that
// is worth a row it takes nothing, and the same commit must Settle.
func (j *Journal) Note(now when.Instant, tenant string, gained store.Counters, open int64) (taken bool) {
	a := j.arrears[tenant]
	if a == nil {
		a = j.add(arrears{tenant: tenant, page: j.nextPage, since: now})
	}
	if a.counters.Received+gained.Received >= worthARow {
		return false
	}
	a.counters.Add(gained)
	if !ofClass(tenant) {
		j.added.Add(gained)
	}
	a.open, j.changed = open, append(j.changed, a)
	return true
}

// ofClass reports whether the name is a class's. Its tenant's counters include its own.
func ofClass(lane string) bool {
	_, class := message.SplitLane(lane)
	return class != ""
}

func (j *Journal) add(a arrears) *arrears {
	if j.arrears == nil {
		j.arrears = make(map[string]*arrears)
	}
	j.arrears[a.tenant] = &a
	j.oldest.Push(&a)
	return &a
}

// first drops the oldest arrears while they are settled, and returns the next, if any.
func (j *Journal) first() *arrears {
	for ; j.oldest.Len() > 0; j.oldest.Pop() {
		if a := j.oldest.At(0); !a.settled {
			return a
		}
	}
	return nil
}

// Allow lets rows catch up early at that rate since its last call, or faster if they need to.
func (j *Journal) Allow(now when.Instant, perSecond float64) {
	perSecond = max(perSecond, float64(len(j.arrears))/maxArrears.Seconds())
	j.allowance, j.allowedAt = min(j.allowance+perSecond*now.Sub(j.allowedAt).Seconds(), max(perSecond, 1)), now
}

// CatchUp takes the tenant whose row is furthest behind, if its time has come. The same commit must Settle it.
func (j *Journal) CatchUp(now when.Instant) (tenant string, ok bool) {
	a := j.first()
	if a == nil || j.allowance < 1 && now.Sub(a.since) < maxArrears {
		return "", false
	}
	j.allowance = max(j.allowance-1, 0)
	return j.oldest.Pop().tenant, true
}

// Settle returns the counters that a tenant's row lacks, for the commit that writes it.
func (j *Journal) Settle(tenant string) store.Counters {
	a := j.arrears[tenant]
	if a == nil {
		return store.Counters{}
	}
	delete(j.arrears, tenant)
	a.settled = true
	j.changed = append(j.changed, a)
	if !ofClass(tenant) {
		j.added.Subtract(a.counters)
	}
	return a.counters
}

// Compact has the next Snapshot replace all pages with one, which names no tenant that has caught up.
func (j *Journal) Compact() { j.compacting = true }

// Snapshot takes the changes, once the commit's rows are settled.
func (j *Journal) Snapshot() store.JournalCommit {
	if j.compacting {
		j.compacting, j.changed = false, nil
		for i := range j.oldest.Len() {
			if a := j.oldest.At(i); !a.settled {
				a.page, j.changed = j.nextPage, append(j.changed, a)
			}
		}
	}
	c := store.JournalCommit{Add: j.added}
	keepFrom := j.nextPage
	if a := j.first(); a == nil {
		j.arrears = nil // a map never shrinks
	} else if keepFrom = a.page; len(j.changed) > 0 {
		c.Put = store.JournalPage{Number: j.nextPage, Entries: encodeArrears(j.changed)}
		j.nextPage++
	}
	if keepFrom > j.firstPage {
		c.DeleteBefore, j.firstPage = keepFrom, keepFrom
	}
	j.changed, j.added = nil, store.Counters{}
	return c
}

func encodeArrears(list []*arrears) []byte {
	w := append(make(codec.Writer, 0, 32*len(list)), format)
	for _, a := range list {
		w.Text(a.tenant)
		if w.Bool(a.settled); a.settled {
			continue
		}
		w.Int(a.open)
		for _, n := range a.counters.Fields() {
			w.Int(*n)
		}
	}
	return w
}

// Decode takes a shard's pages in order.
func Decode(pages []store.JournalPage, now when.Instant) (Journal, error) {
	var j Journal
	if len(pages) > 0 {
		j.firstPage, j.nextPage = pages[0].Number, pages[len(pages)-1].Number+1
	}
	for _, page := range pages {
		r := codec.Open(page.Entries, format)
		for r.More() {
			tenant := r.Text()
			a := j.arrears[tenant]
			if a == nil {
				a = j.add(arrears{tenant: tenant, page: page.Number, since: now})
			}
			if a.settled = r.Bool(); a.settled {
				delete(j.arrears, tenant)
				continue
			}
			a.open = r.Int()
			for _, n := range a.counters.Fields() {
				*n = r.Int()
			}
		}
		if err := r.Close(); err != nil {
			return Journal{}, fmt.Errorf("page %d: %w", page.Number, err)
		}
	}
	return j, nil
}
