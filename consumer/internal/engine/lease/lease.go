// Package lease decides, from the views of the pool that a worker's commits return, until when it may
// send, which shards it takes and gives up, and whose sessions have ended.
package lease

import (
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

// Reading is one look at both of a worker's clocks.
type Reading struct {
	// Pool never steps, but stands still while the machine is suspended.
	Pool when.Instant
	// Wall is the machine's time of day, which is set right when it wakes.
	Wall when.Instant
}

// Term is the reading at which a worker has to stop sending. The zero Term has ended.
type Term Reading

// Holds believes whichever clock says that more time has passed.
func (t Term) Holds(now Reading) bool { return now.Pool < t.Pool && now.Wall < t.Wall }

// Gap is the least time between an owner's last send and a takeover of its leases.
func Gap(ttl time.Duration) time.Duration { return ttl * 3 / 10 }

// Keeper is one session's side of the leases.
type Keeper struct {
	evicted store.Evicted
	id      store.WorkerID
	ttl     time.Duration
	view    store.View
	leaving bool
	// heard is when each other worker's beat was first seen.
	heard map[store.WorkerID]heartbeat
	// earned is the term that the last commit has earned. It is granted once the worker knows the
	// rules of version needs.
	earned, granted Term
	needs           int64
}

type heartbeat struct {
	beat int64
	at   when.Instant
}

// New returns the keeper of a session that has not committed yet, and so wants nothing.
func New(id store.WorkerID, ttl time.Duration) *Keeper { return &Keeper{id: id, ttl: ttl} }

// Renewed takes the answer to a commit.
func (k *Keeper) Renewed(view store.View, sent, now Reading) {
	if !k.earned.Holds(now) {
		// The worker was cut off. It learns what changed meanwhile before it sends again, but not
		// what changes from here on: there may be no end to that.
		k.needs = view.Version
		k.heard = nil // the others may have been cut off as well, and get time to come back
	}
	lasts := k.ttl - Gap(k.ttl)
	k.view, k.earned = view, Term{sent.Pool.Add(lasts), sent.Wall.Add(lasts)}
	heard := make(map[store.WorkerID]heartbeat, len(view.Workers))
	for _, w := range view.Workers {
		if heard[w.ID] = k.heard[w.ID]; heard[w.ID].at == 0 || heard[w.ID].beat != w.Beat {
			heard[w.ID] = heartbeat{w.Beat, now.Pool}
		}
	}
	k.heard = heard
}

// Extend moves the Term on as far as a worker that knows the rules of that version may go.
func (k *Keeper) Extend(rulesVersion int64) {
	if rulesVersion >= k.needs {
		k.granted = k.earned
	}
}

// Term is zero until it is first extended.
func (k *Keeper) Term() Term { return k.granted }

// Leave has the worker give up everything, and take nothing more.
func (k *Keeper) Leave() { k.leaving = true }

// Format is the newest that the pool may store, as of the last view.
func (k *Keeper) Format() int { return max(k.view.Format, store.FirstFormat) }

// Leads reports whether the worker has the lead's lease.
func (k *Keeper) Leads() bool { return k.view.Lead == k.id }

// Owner is a shard's, as of the last view; 0 if none.
func (k *Keeper) Owner(shard int) store.WorkerID { return k.view.Shards[shard].Owner }

// Workers are the pool's sessions, as of the last view.
func (k *Keeper) Workers() []store.WorkerRow { return k.view.Workers }

// HasSuccessor reports whether a shard that is released will be taken, and by a worker that reads that format.
func (k *Keeper) HasSuccessor(format int) bool {
	stays := func(w store.WorkerRow) bool {
		return w.Live(k.view.Now) && !w.Status.Leaving && (w.ID != k.id || !k.leaving)
	}
	return slices.ContainsFunc(k.view.Workers, stays) && len(k.view.OlderThan(format)) == 0
}

// share is how many shards this worker should own. The oldest workers get the remainder.
func (k *Keeper) share() int {
	var staying []store.WorkerID
	for _, w := range k.view.Workers {
		if !w.Status.Leaving && (w.ID == k.id || w.Live(k.view.Now)) {
			staying = append(staying, w.ID)
		}
	}
	rank := slices.Index(staying, k.id)
	if rank < 0 || k.leaving {
		return 0
	}
	share := len(k.view.Shards) / len(staying)
	if rank < len(k.view.Shards)%len(staying) {
		share++
	}
	return share
}

// Load is how many calls of the sink a shard has in flight.
type Load struct{ Shard, Calls int }

// Shed chooses among the shards that the worker is keeping those beyond its share, the least busy first.
func (k *Keeper) Shed(kept []Load) []Load {
	kept = slices.SortedStableFunc(slices.Values(kept), func(a, b Load) int { return a.Calls - b.Calls })
	return kept[:max(len(kept)-k.share(), 0)]
}

// Take returns the free leases that a worker with that many shards should ask for.
func (k *Keeper) Take(shards int) (leases []int) {
	room := k.share() - shards
	// Workers start looking at different shards, so that they seldom ask for the same.
	for i := range k.view.Shards {
		number := (i + int(k.id)*7) % len(k.view.Shards)
		if k.Owner(number) == 0 && len(leases) < room {
			leases = append(leases, number)
		}
	}
	if len(k.view.Shards) > 0 && k.view.Lead == 0 && !k.leaving {
		leases = append(leases, store.Lead)
	}
	return leases
}

// Evict lists the sessions that have expired by the database's clock. This worker's own clock
// checks it both ways: a step forward evicts nobody who still beats, and a step back keeps nobody
// who has been silent for a TTL.
func (k *Keeper) Evict(now when.Instant) (evict []store.Eviction) {
	for _, w := range k.view.Workers {
		silent := now.Sub(k.heard[w.ID].at)
		if w.ID != k.id && !k.leaving && (silent >= w.TTL || !w.Live(k.view.Now) && silent >= min(w.TTL/2, 2*time.Second)) {
			evict = append(evict, store.Eviction{Worker: w.ID, Beat: w.Beat})
			k.evicted = store.Evicted{Worker: w.ID, Name: w.Name, At: k.view.Now}
		}
	}
	return evict
}

// Evicted is the last session that Evict listed.
func (k *Keeper) Evicted() store.Evicted { return k.evicted }
