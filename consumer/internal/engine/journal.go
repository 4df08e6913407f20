package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
)

const (
	// DefaultRowRate costs Postgres about 4% of a core.
	DefaultRowRate = 1000
	// A tenant's row catches up once it lacks worthARow messages, or has lacked any for maxArrears.
	worthARow  = 100
	maxArrears = 20 * time.Second
)

// journal keeps what the rows of a shard's plain lanes lack. A row costs Postgres more than a
// message costs the broker, so among thousands of tenants a commit writes one page of the journal
// instead, and the rows catch up at their own pace.
type journal struct {
	arrears map[string]*arrears
	// oldest has them by age, and may have some that are settled.
	oldest leaky.Queue[*arrears]
	// changed are those for the next page, and added is what their counters have gained in all.
	changed []*arrears
	added   store.Counters
	// The store has the pages from firstPage to before nextPage.
	firstPage, nextPage int64
	// allowance is how many rows may catch up early, as of allowedAt.
	allowance float64
	allowedAt instant
}

// arrears is an entry of the journal. It replaces the tenant's earlier ones.
type arrears struct {
	tenant   string
	counters store.Counters
	// open stands in for that of the row's laneState.
	open int64
	// settled says that the row has caught up.
	settled bool

	// page is the first to have an entry since the row was written.
	page  int64
	since instant
}

// plain reports whether, after a crash, a next owner would need only the lane's counters and how
// many messages it had open.
func (l *lane) plain() bool {
	now := l.s.now
	return l.count.backlog().count == 0 && l.lastIndexed == 0 && l.purgeThrough == 0 && l.inherited == nil &&
		len(l.aside) == 0 && !slices.ContainsFunc(l.sending, func(it *item) bool { return it.attempts > 0 }) &&
		l.lastError == "" && l.notBefore <= now && l.pacer == nil && l.meter.Forgettable(now.time(), l.nextCost)
}

// journalPlainLanes takes the lanes that need no row now out of the next commit.
func (sh *shard) journalPlainLanes() {
	j := &sh.journal
	sh.dirty = slices.DeleteFunc(sh.dirty, func(l *lane) bool {
		if l.rowHasState || !l.plain() {
			return false
		}
		a := j.arrears[l.tenant]
		if a == nil {
			a = j.add(arrears{tenant: l.tenant, page: j.nextPage, since: sh.s.now})
		}
		if a.counters.Received+l.uncommitted.Received >= worthARow {
			return false
		}
		a.counters.Add(l.uncommitted)
		j.added.Add(l.uncommitted)
		a.open, j.changed = l.count.open().count, append(j.changed, a)
		l.uncommitted, l.dirty = store.Counters{}, false
		return true
	})
}

func (j *journal) add(a arrears) *arrears {
	if j.arrears == nil {
		j.arrears = make(map[string]*arrears)
	}
	j.arrears[a.tenant] = &a
	j.oldest.Push(&a)
	return &a
}

// first returns the oldest arrears that are not settled, if any.
func (j *journal) first() *arrears {
	for ; j.oldest.Len() > 0; j.oldest.Pop() {
		if a := j.oldest.At(0); !a.settled {
			return a
		}
	}
	return nil
}

// catchUp adds the rows that are furthest behind to the next commit, until it has most rows.
func (sh *shard) catchUp(most int) {
	s, j := sh.s, &sh.journal
	perSecond := max(float64(s.RowRate)/float64(len(s.shards)), float64(len(j.arrears))/maxArrears.Seconds())
	j.allowance, j.allowedAt = min(j.allowance+perSecond*s.now.sub(j.allowedAt).Seconds(), max(perSecond, 1)), s.now
	for a := j.first(); a != nil && sh.rows() < most && (j.allowance >= 1 || s.now.sub(a.since) >= maxArrears); a = j.first() {
		j.allowance = max(j.allowance-1, 0)
		j.oldest.Pop()
		l := sh.lane(a.tenant)
		l.markDirty()
		s.touch(l) // it may be new, and has to be evicted again
	}
}

// catchUpForRelease adds the rows whose limiter a next owner needs at once. It leaves the others
// to that owner if they would hold up the hand-over.
func (sh *shard) catchUpForRelease() {
	all := len(sh.journal.arrears)*len(sh.s.shards) <= sh.s.commitRows()
	for tenant := range sh.journal.arrears {
		if l := sh.lanes[tenant]; all || l != nil && l.remembersUntil() > sh.s.now {
			sh.lane(tenant).markDirty()
		}
	}
}

// settle returns the counters that a tenant's row lacks, for the commit that writes it.
func (j *journal) settle(tenant string) store.Counters {
	a := j.arrears[tenant]
	if a == nil {
		return store.Counters{}
	}
	delete(j.arrears, tenant)
	a.settled = true
	j.changed = append(j.changed, a)
	j.added.Subtract(a.counters)
	return a.counters
}

// snapshot takes the changes, once the commit's rows are settled.
func (j *journal) snapshot() store.JournalCommit {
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
	w := append(make(codec.Writer, 0, 32*len(list)), stateFormat)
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

// decodeJournal takes a shard's pages in order.
func decodeJournal(pages []store.JournalPage, now instant) (journal, error) {
	var j journal
	if len(pages) > 0 {
		j.firstPage, j.nextPage = pages[0].Number, pages[len(pages)-1].Number+1
	}
	for _, page := range pages {
		r := codec.Open(page.Entries, stateFormat)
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
			return journal{}, fmt.Errorf("page %d: %w", page.Number, err)
		}
	}
	return j, nil
}
