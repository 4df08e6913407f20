package lease

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

const ttl = 10 * time.Second

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// at is a reading that many seconds after noon, on a machine that has never slept.
func at(seconds float64) Reading {
	t := when.Of(noon).Add(time.Duration(seconds * float64(time.Second)))
	return Reading{t, t}
}

// viewOf has a shard for each owner, and workers 1 to n, all just seen. The first leads.
func viewOf(workers int, owners ...store.WorkerID) store.View {
	view := store.View{Now: noon, Lead: 1}
	for id := range store.WorkerID(workers) {
		view.Workers = append(view.Workers, store.WorkerRow{ID: id + 1, WorkerInfo: store.WorkerInfo{TTL: ttl}, SeenAt: noon})
	}
	for _, owner := range owners {
		view.Shards = append(view.Shards, store.ShardRow{Owner: owner})
	}
	return view
}

func TestATermEndsByEitherClock(t *testing.T) {
	k := New(1, ttl)
	if k.Extend(0); k.Term().Holds(at(0)) {
		t.Error("it holds before any commit")
	}
	k.Renewed(viewOf(1), at(0), at(3))
	k.Extend(0)
	for name, c := range map[string]struct {
		pool, wall float64
		holds      bool
	}{
		"just within":                {6.9, 6.9, true},
		"from when it was sent":      {7, 7, false},
		"after a suspension":         {1, 60, false},
		"the wall clock is set back": {7, -3600, false},
	} {
		if holds := k.Term().Holds(Reading{at(c.pool).Pool, at(c.wall).Wall}); holds != c.holds {
			t.Errorf("%s: holds is %t", name, holds)
		}
	}
}

func TestAWorkerThatWasCutOffCatchesUpWithTheRulesOnce(t *testing.T) {
	k := New(1, ttl)
	for i, c := range []struct {
		at             float64
		version, known int64
		holds          bool
	}{
		{0, 5, 5, true},
		{1, 9, 5, true}, // edits do not stop a worker that is in touch
		{20, 100, 9, false},
		{21, 110, 99, false},
		{22, 120, 100, true}, // it need not know what came after its return
		{40, 200, 120, false},
		{60, 300, 200, false}, // it was cut off again meanwhile
		{61, 310, 300, true},
	} {
		view := viewOf(1)
		view.Version = c.version
		k.Renewed(view, at(c.at), at(c.at))
		if k.Extend(c.known); k.Term().Holds(at(c.at)) != c.holds {
			t.Errorf("step %d: holds should be %t", i, c.holds)
		}
	}
}

func TestTakeAndShed(t *testing.T) {
	for name, c := range map[string]struct {
		id     store.WorkerID
		view   store.View
		change func(*store.View)
		take   []int
		shed   []int
	}{
		"alone it takes all":           {id: 1, view: viewOf(1, 0, 0, 0), take: []int{1, 2, 0}},
		"no more than its share":       {id: 2, view: viewOf(2, 0, 0, 0, 0), take: []int{2, 3}},
		"never another's":              {id: 2, view: viewOf(2, 1, 1, 1, 0), take: []int{3}},
		"the oldest keeps the odd one": {id: 1, view: viewOf(2, 1, 1, 1, 1, 1), shed: []int{4, 3}},
		"the youngest does not":        {id: 2, view: viewOf(2, 1, 1, 2, 2, 2), shed: []int{4}},
		"a free lead":                  {id: 2, view: viewOf(2, 1, 2), change: func(v *store.View) { v.Lead = 0 }, take: []int{store.Lead}},
		"one that leaves has no share": {id: 1, view: viewOf(2, 1, 0), change: func(v *store.View) { v.Workers[1].Status.Leaving = true }, take: []int{1}},
		"nor has one that is silent":   {id: 1, view: viewOf(2, 1, 1), change: func(v *store.View) { v.Workers[1].SeenAt = noon.Add(-ttl) }},
	} {
		t.Run(name, func(t *testing.T) {
			if c.change != nil {
				c.change(&c.view)
			}
			k := New(c.id, ttl)
			k.Renewed(c.view, at(0), at(0))
			var kept []Load // the higher the shard, the less busy
			for shard := range c.view.Shards {
				if k.Owner(shard) == c.id {
					kept = append(kept, Load{Shard: shard, Calls: 10 - shard})
				}
			}
			var shed []int
			for _, load := range k.Shed(kept) {
				shed = append(shed, load.Shard)
			}
			if take := k.Take(len(kept)); !slices.Equal(take, c.take) || !slices.Equal(shed, c.shed) {
				t.Errorf("it takes %v and sheds %v; want %v and %v", take, shed, c.take, c.shed)
			}
			if k.Leave(); len(k.Take(0)) > 0 || len(k.Shed(kept)) != len(kept) {
				t.Errorf("leaving, it takes %v and sheds %v", k.Take(0), k.Shed(kept))
			}
		})
	}
}

func TestEviction(t *testing.T) {
	for name, c := range map[string]struct {
		// Worker 2 was last seen that long ago by the database's clock, at worker 1's first commit.
		age   time.Duration
		beats bool
		// Worker 1 is cut off from its second commit until then.
		back float64
		// first is the second at which it first evicts, or -1.
		first float64
	}{
		"one that beats":                               {beats: true, first: -1},
		"although the database's clock stepped":        {age: time.Hour, beats: true, first: -1},
		"one that has expired, after two seconds":      {age: ttl, first: 2},
		"one that is silent, whatever that clock says": {age: -time.Hour, first: 10},
		"one that may have been cut off as well":       {age: ttl, back: 20, first: 22},
	} {
		k, first := New(1, ttl), -1.0
		for now := 0.0; now < 30 && first < 0; now = max(now+1, c.back) {
			view := viewOf(2, 1, 2)
			if view.Workers[1].SeenAt = noon.Add(-c.age); c.beats {
				view.Workers[1].Beat = int64(now)
			}
			k.Renewed(view, at(now), at(now))
			if evict := k.Evict(at(now).Pool); len(evict) > 0 {
				if first = now; !slices.Equal(evict, []store.Eviction{{Worker: 2}}) {
					t.Errorf("%s: it evicts %v", name, evict)
				}
			}
		}
		if first != c.first {
			t.Errorf("%s: it evicts at %v s; want %v", name, first, c.first)
		}
	}
}
