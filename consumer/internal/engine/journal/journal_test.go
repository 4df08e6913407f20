package journal

import (
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

const start = when.Instant(time.Hour)

// TestRowsAndJournalAddUp crashes after every commit: the rows, and what a next owner reads from
// the pages that are left, must add up to all that was counted.
func TestRowsAndJournalAddUp(t *testing.T) {
	for seed := range uint64(20) {
		dice, now := rand.New(rand.NewPCG(seed, 0)), start
		var j Journal
		var pages []store.JournalPage
		var pool, all int64
		counted, rows := map[string]int64{}, map[string]int64{}
		settle := func(tenant string, gained int64) {
			gained += j.Settle(tenant).Received
			rows[tenant], pool = rows[tenant]+gained, pool+gained
		}
		for range 200 {
			now = now.Add(250 * time.Millisecond)
			for _, n := range dice.Perm(20)[:dice.IntN(5)] {
				tenant, gained := strconv.Itoa(n), dice.Int64N(40)
				if counted[tenant], all = counted[tenant]+gained, all+gained; !j.Note(now, tenant, store.Counters{Received: gained}, 0) {
					settle(tenant, gained)
				}
			}
			j.Allow(now, 2)
			for tenant, due := j.CatchUp(now); due; tenant, due = j.CatchUp(now) {
				settle(tenant, 0)
			}
			c := j.Snapshot()
			pages = slices.DeleteFunc(pages, func(p store.JournalPage) bool { return p.Number < c.DeleteBefore })
			if pool += c.Add.Received; c.Put.Entries != nil {
				pages = append(pages, c.Put)
			}
			next, err := Decode(pages, now)
			if err != nil || pool != all {
				t.Fatalf("seed %d: the pool has %d of %d, with error %v", seed, pool, all, err)
			}
			for tenant, want := range counted {
				if lacks := next.Settle(tenant).Received; rows[tenant]+lacks != want || lacks >= worthARow {
					t.Fatalf("seed %d: the row has %d and the journal %d of %d", seed, rows[tenant], lacks, want)
				}
			}
		}
	}
}

func TestRowsCatchUpAtTheirRateAndWithinTwentySeconds(t *testing.T) {
	for perSecond, want := range map[float64]time.Duration{10: 10 * time.Second, 0: maxArrears} {
		var j Journal
		j.Allow(start, 0)
		j.allowance = 0
		for n := range 100 {
			j.Note(start, strconv.Itoa(n), store.Counters{Received: 1}, 0)
		}
		now := start
		for j.Len() > 0 {
			now = now.Add(time.Second)
			j.Allow(now, perSecond)
			for tenant, due := j.CatchUp(now); due; tenant, due = j.CatchUp(now) {
				j.Settle(tenant)
			}
		}
		if now.Sub(start) != want {
			t.Errorf("at %v a second, 100 rows took %s; want %s", perSecond, now.Sub(start), want)
		}
	}
}

// FuzzDecode wants no panic from any bytes, and whatever decodes to survive being stored again.
func FuzzDecode(f *testing.F) {
	f.Add(encodeArrears([]*arrears{{tenant: "acme", open: 2, counters: store.Counters{Received: 3, Cost: 9}}, {tenant: "b", settled: true}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if j, err := Decode([]store.JournalPage{{Entries: data}}, 0); err == nil {
			again, err := Decode([]store.JournalPage{{Entries: encodeArrears(slices.Collect(maps.Values(j.arrears)))}}, 0)
			if err != nil || !reflect.DeepEqual(j.arrears, again.arrears) && j.Len()+again.Len() > 0 {
				t.Errorf("%v became %v, with error %v", j.arrears, again.arrears, err)
			}
		}
	})
}
