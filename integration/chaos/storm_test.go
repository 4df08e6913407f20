package chaos

import (
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/internal/testkit/pgtest"
	"github.com/weir/weir/internal/testkit/proxytest"
)

const (
	poolSize = 3
	// Backlogged tenants publish faster than any of their limits, and quiet ones far below the default.
	backloggedRate, quietRate = 5.5, 2
)

// backlogged are the tenants that always have messages waiting. All but "leaky" take longer to recover than a
// takeover of a short lease does, so they depend on what was stored.
var backlogged = []struct {
	name, text string
	limits     []checker.Limit
}{
	{"token", "5/s burst=25", []checker.Limit{{Count: 5, Period: time.Second, Burst: 25}}},
	{"leaky", "5/s leaky", []checker.Limit{{Algorithm: checker.LeakyBucket, Count: 5, Period: time.Second}}},
	{"fixed", "10/2s fixed", []checker.Limit{{Algorithm: checker.FixedWindow, Count: 10, Period: 2 * time.Second}}},
	{"log", "10/2s log", []checker.Limit{{Algorithm: checker.SlidingLog, Count: 10, Period: 2 * time.Second}}},
	{"sliding", "10/2s sliding", []checker.Limit{{Algorithm: checker.SlidingWindow, Count: 10, Period: 2 * time.Second}}},
	{"both", "5/s burst=2 + 45/10s log", []checker.Limit{
		{Count: 5, Period: time.Second, Burst: 2}, {Algorithm: checker.SlidingLog, Count: 45, Period: 10 * time.Second},
	}},
}

// quiet tenants stay under the default limit, so their deliveries show that the whole path works.
var (
	quiet      = rig.Tenants("quiet", 6)
	quietLimit = checker.Limit{Count: 50, Period: time.Second, Burst: 50}
)

// fault breaks something, checks what must hold meanwhile, and mends it.
type fault struct {
	name string
	deal func()
}

// storm is a pool under steady traffic, and the record of what was done to it.
type storm struct {
	*rig.Pool
	t      *testing.T
	random *rand.Rand
	// lasts is how long faults are dealt. Zero deals each once.
	lasts, lease time.Duration
	tenants      []string

	postgres   *pgtest.Cluster
	bouncerURL string
	// links are the workers' own ways to Postgres.
	links map[*rig.Worker]*proxytest.Proxy

	// committed is when the fault at hand began. All deliveries before it are stored.
	committed time.Time
	dealt     []dealt
	crashes   []rig.Crash
	freezes   []freeze
}

// dealt is one fault, and the calm that followed it.
type dealt struct {
	name                          string
	began, mended, settled, ended time.Time
}

func TestStormOnNATS(t *testing.T) {
	t.Parallel()
	cluster := startNATS(t)
	s := newStorm(t, cluster.NATSBroker, cluster.env())
	s.run(slices.Concat(s.workerFaults(), s.postgresFaults(), cluster.faults(s), s.sinkFaults()))
}

func stormLasts(t *testing.T) time.Duration {
	lasts, err := time.ParseDuration(cmp.Or(os.Getenv("WEIR_TEST_CHAOS"), rig.Size("0", "20m")))
	if err != nil {
		t.Fatalf("WEIR_TEST_CHAOS: %v", err)
	}
	return lasts
}

func newStorm(t *testing.T, broker rig.Broker, env ...string) *storm {
	s := &storm{t: t, lasts: stormLasts(t), lease: shortLease, postgres: pgtest.Start(t), links: map[*rig.Worker]*proxytest.Proxy{}}
	seed := uint64(1)
	if s.long() {
		seed, s.lease = rand.Uint64N(1e6), 5*time.Second
	} else {
		env = append(env, "WEIR_SHARDS=8")
	}
	if text := os.Getenv("WEIR_TEST_SEED"); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("WEIR_TEST_SEED: %v", err)
		}
	}
	t.Logf("WEIR_TEST_SEED=%d", seed)
	s.random, s.bouncerURL = rand.New(rand.NewPCG(seed, 0)), pgtest.Bouncer(t, s.postgres.URL())
	s.Pool = rig.NewOn(t, broker, s.postgres.URL(),
		append(env, "WEIR_DEFAULT_LIMIT=50/s", rig.OneAtATime, "WEIR_LEASE_TTL="+s.lease.String())...)
	return s
}

func (s *storm) long() bool { return s.lasts > 0 }

func (s *storm) run(faults []fault) {
	endTraffic := s.begin()
	deadline := time.Now().Add(s.lasts)
	// Each round deals every fault once, in an order of its own. The first is always finished.
	for i := 0; i < len(faults) || time.Now().Before(deadline); i++ {
		if i%len(faults) == 0 {
			s.random.Shuffle(len(faults), func(a, b int) { faults[a], faults[b] = faults[b], faults[a] })
		}
		s.deal(faults[i%len(faults)])
	}
	endTraffic()
	limitedUntil := time.Now()
	s.drain()
	if s.long() {
		s.measure()
	}
	s.Stop()
	s.judge(limitedUntil)
}

func (s *storm) begin() (endTraffic func()) {
	for _, tenant := range backlogged {
		s.Run("limit", "set", tenant.name, tenant.text)
		s.Dump(tenant.name, 100)
		s.tenants = append(s.tenants, tenant.name)
	}
	endBacklogged := s.Flow(rig.Traffic{Tenants: slices.Clone(s.tenants), Rate: backloggedRate})
	endQuiet := s.Flow(rig.Traffic{Tenants: quiet, Rate: quietRate})
	s.tenants = append(s.tenants, quiet...)
	s.grow(poolSize)
	s.settle()
	return func() { endBacklogged(); endQuiet() }
}

func (s *storm) deal(f fault) {
	s.committed = s.AwaitCommitted(s.tenants)
	d := dealt{name: f.name, began: time.Now()}
	s.t.Logf("%s %s", d.began.UTC().Format("15:04:05.000"), f.name)
	f.deal()
	d.mended = time.Now()
	s.settle()
	d.settled = time.Now()
	if s.long() {
		time.Sleep(2*time.Second + s.upTo(4*time.Second))
	}
	d.ended = time.Now()
	s.dealt = append(s.dealt, d)
}

// settle waits until the pool has recovered by itself: its workers share the shards and are ready, every tenant
// moves, and the quiet ones have caught up.
func (s *storm) settle() {
	s.awaitReady()
	s.AwaitBalanced()
	s.AwaitProgress(s.tenants, 1)
	s.AwaitDelivered(quiet...)
	s.awaitReady()
}

func (s *storm) awaitReady() {
	for _, w := range s.Workers() {
		w.AwaitReady()
	}
}

// awaitNotReady waits until every worker gives that reason on /readyz.
func (s *storm) awaitNotReady(reason string) {
	for _, w := range s.Workers() {
		w.AwaitNotReady(reason)
	}
}

// linger lets a fault last a while longer, in a long storm.
func (s *storm) linger() {
	if s.long() {
		time.Sleep(s.upTo(s.lease))
	}
}

func (s *storm) upTo(most time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(most)))
}

// grow launches workers until there are n. A third of them reach Postgres through PgBouncer.
func (s *storm) grow(n int) {
	for len(s.Workers()) < n {
		if s.random.IntN(3) == 0 {
			s.launch(s.bouncerURL)
		} else {
			s.launch(s.postgres.URL())
		}
	}
}

func (s *storm) launch(databaseURL string) {
	link, url := proxytest.StartURL(s.t, databaseURL)
	s.links[s.Launch("WEIR_DATABASE_URL="+url)] = link
}

func (s *storm) drain() {
	s.Run("limit", "set", "--default", "unlimited", "--concurrency", "1")
	for _, tenant := range backlogged {
		s.Run("limit", "delete", tenant.name)
	}
	s.AwaitDelivered()
	s.AwaitTrimmed()
}
