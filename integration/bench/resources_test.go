package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
)

func BenchmarkThreeWorkers(b *testing.B) {
	const latency = 500 * time.Millisecond
	// Enough for about 8 s, on 512 slots a worker.
	n := scaled(b, 8000)
	once(b, func(b *testing.B) []row {
		one := part(b, "one", func(b *testing.B) float64 { return slowEndpoint(b, 1, n, latency) })
		three := part(b, "three", func(b *testing.B) float64 { return slowEndpoint(b, 3, 3*n, latency) })
		return []row{{
			work:     fmt.Sprintf("Three workers against one, on an endpoint that takes %v, %s messages a worker", latency, count(n)),
			figure:   fmt.Sprintf("%s/s, %v", count(three), times(three/one)),
			baseline: fmt.Sprintf("one worker %s/s", count(one)),
		}}
	})
}

// slowEndpoint returns the rate while every worker has work: from the first tenth of the messages to the eighth.
// Requests overlap, so their order is not checked.
func slowEndpoint(b *testing.B, workers, n int, latency time.Duration) (perSecond float64) {
	var mu sync.Mutex
	var bodies [][]byte
	var arrivals []time.Time
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		rig.Check(b, err)
		mu.Lock()
		bodies, arrivals = append(bodies, body), append(arrivals, time.Now())
		mu.Unlock()
		time.Sleep(latency)
	}))
	b.Cleanup(endpoint.Close)
	on, t := startNATS(b), newTraffic(rig.Tenants("tenant", 1000))
	p := newPool(b, on, ample)
	p.Start(workers, "WEIR_SINK="+endpoint.URL)
	end := p.meter("Weir")
	t.fill(b, on, n)
	awaitCount(b, n, func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(bodies)
	})
	end()
	p.Stop()
	endpoint.Close()
	tally := t.tally()
	for _, body := range bodies {
		tally.once(body)
	}
	tally.want(b, n)
	// Requests come in waves one latency apart, so the span is a whole number of them.
	from := n / 10
	span := max(arrivals[n*8/10].Sub(arrivals[from]).Truncate(latency), latency)
	within := 0
	for from+within < n && arrivals[from+within].Sub(arrivals[from]) < span {
		within++
	}
	return float64(within) / span.Seconds()
}

func BenchmarkPostgres(b *testing.B) { once(b, postgresUse) }

func postgresUse(b *testing.B) []row {
	const samples, batch, ahead = 6, 5000, 20_000
	on, t := startNATS(b), newTraffic(rig.Tenants("tenant", 1000))
	p := newPool(b, on, ample)
	p.Start(1)
	source, published := on.producer(), 0
	// load keeps the worker supplied for that long, without letting the source run away.
	load := func(span time.Duration) {
		for start := time.Now(); time.Since(start) < span; {
			if published-on.appended(targetLog) > ahead {
				time.Sleep(20 * time.Millisecond)
				continue
			}
			for range batch {
				t.publish(b, source, published%len(t.tenants))
				published++
			}
		}
	}
	load(2 * time.Second) // past start-up, and Postgres's delay in reporting its transactions
	end, start, delivered := p.meter("Weir"), time.Now(), on.appended(targetLog)
	before, _ := p.databaseUse()
	var transactions int64
	var shown []string
	for range samples {
		load(scaledTime(b, 4*time.Minute) / samples) // autovacuum comes once a minute
		after, size := p.databaseUse()
		transactions, shown = after-before, append(shown, fmt.Sprintf("%.1f", float64(size)/1e6))
	}
	elapsed := time.Since(start).Seconds()
	rate := float64(on.appended(targetLog)-delivered) / elapsed
	end()
	rig.Must(b, source.flush())
	awaitCount(b, published, func() int { return on.appended(targetLog) })
	p.logTables()
	p.verify(t, false, nil)
	return []row{{
		work:   fmt.Sprintf("Postgres, one worker at %s messages/s of 1,000 tenants for %.0f s", count(rate), elapsed),
		figure: fmt.Sprintf("%.1f transactions/s; tables %s MB", float64(transactions)/elapsed, strings.Join(shown, ", ")),
	}}
}

// databaseUse returns the transactions so far, reads included, and the size of Weir's tables and indexes.
func (p *pool) databaseUse() (transactions, bytes int64) {
	rig.Must(p.b, p.db.QueryRow(p.b.Context(), `SELECT xact_commit + xact_rollback,
		(SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE schemaname = 'weir')
		FROM pg_stat_database WHERE datname = current_database()`).Scan(&transactions, &bytes))
	return transactions, bytes
}

func (p *pool) logTables() {
	var tables string
	rig.Must(p.b, p.db.QueryRow(p.b.Context(), `SELECT string_agg(
		format('%s %s (%s of %s updates HOT)', relname, pg_size_pretty(pg_total_relation_size(relid)), n_tup_hot_upd, n_tup_upd),
		', ' ORDER BY pg_total_relation_size(relid) DESC)
		FROM pg_stat_user_tables WHERE schemaname = 'weir' AND n_tup_ins > 0`).Scan(&tables))
	fmt.Printf("%s: %s\n", p.b.Name(), tables)
}

func BenchmarkWaitingBacklog(b *testing.B) { once(b, waitingBacklog) }

func waitingBacklog(b *testing.B) []row {
	n := scaled(b, 300_000)
	on, t := startNATS(b), newTraffic(rig.Tenants("tenant", 1000))
	t.fill(b, on, n)
	p := newPool(b, on, closed)
	p.Launch()
	p.awaitDeferred(t)
	time.Sleep(2 * time.Second)
	p.restartProfiles()
	end := p.meter("waiting")
	time.Sleep(scaledTime(b, 10*time.Second))
	shares := end()
	p.verify(t, true, nil)
	return []row{{
		work: fmt.Sprintf("A waiting backlog of %s, 1,000 tenants", count(n)),
		figure: fmt.Sprintf("%.1f%% of a core (nats-server %.1f%%, Postgres %.1f%%)",
			100*shares["worker"], 100*shares[on.server().name], 100*shares[p.postgres.name]),
	}}
}
