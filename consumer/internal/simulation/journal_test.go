package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/internal/store"
)

// fewRows makes some hundred tenants as much as the rows can follow.
func fewRows(s *setup) { s.engine.RowRate = 10 }

func TestTheRowsOfManyQuietTenantsCatchUpExactly(t *testing.T) {
	t.Parallel()
	const tenants, rounds = 400, 5
	for name, end := range map[string]func(*worker){"stop": (*worker).stop, "crash": (*worker).crash} {
		t.Run(name, func(t *testing.T) {
			story(t, "100/s", func(p *pool) {
				w := p.work(1)[0]
				rows := 0
				for range rounds {
					p.dump(1, names("t", tenants)...)
					rows += p.callsDuring(time.Second)["rows"]
				}
				if rows == 0 || rows > tenants/2 {
					t.Errorf("%d rows were written for %d messages", rows, tenants*rounds)
				}
				want(p, "the pool's deliveries", p.totals().Delivered, tenants*rounds)

				end(w)
				p.work(1)
				time.Sleep(35 * time.Second)
				for i := range tenants {
					want(p, "a tenant's counters", p.tenant(fmt.Sprint("t", i)).Counters, store.Counters{Received: rounds, Delivered: rounds, Cost: rounds})
				}
				want(p, "the pool's deliveries", p.totals().Delivered, tenants*rounds)
				want(p, "rows written afterwards", p.callsDuring(time.Minute)["rows"], 0)
			}, fewRows)
		})
	}
}

func TestOpenMessagesThatOnlyTheJournalKnowsAreCountedAsLost(t *testing.T) {
	t.Parallel()
	const tenants = 100
	story(t, "100/s", func(p *pool) {
		w := p.work(1)[0]
		p.answerIn(20 * time.Second)
		p.dump(1, names("t", tenants)...)
		if rows := p.callsDuring(time.Second)["rows"]; rows > tenants/2 {
			t.Fatalf("%d of %d tenants have a row", rows, tenants)
		}
		w.crash()
		p.cluster.PurgeInboxes()
		p.work(1)
		time.Sleep(35 * time.Second)
		want(p, "the pool's losses", p.totals().Lost, tenants)
		for i := range tenants {
			want(p, "a tenant's losses", p.tenant(fmt.Sprint("t", i)).Counters.Lost, 1)
		}
	}, fewRows)
}
