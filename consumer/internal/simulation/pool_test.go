package simulation

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/broker/membroker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/extract"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/sinks"
	"github.com/weir/weir/throttle"
)

// setup is what a pool is made with.
type setup struct {
	broker membroker.Config
	engine engine.Config
	// batches gives the workers a sink that takes batches, and mixes has it take many lanes in one call too.
	batches, mixes bool
	// keepsReceipts has them store receipts, in pool.receipts.
	keepsReceipts bool
	// classifies has the workers that start from now on read each message's class.
	classifies bool
	// appendLatency slows each append to the delay log, and recordLatency each record that it takes or gives.
	appendLatency, recordLatency time.Duration
	// trimLatency slows each trim of the delay log.
	trimLatency time.Duration
	// commitLatency slows each commit.
	commitLatency time.Duration
	seed          uint64
	// rewire, if set, changes what a worker is about to run with.
	rewire func(w *worker, cfg *engine.Config)
}

func defaults() setup {
	return setup{
		broker: membroker.Config{Shards: 4, Partitions: 1, PerTenant: true, Leased: true},
		engine: engine.Config{
			Info:  store.WorkerInfo{TTL: 10 * time.Second},
			Slots: 512, MaxCalls: 4096, Buffer: 64 << 20, Hold: time.Second, SinkTimeout: 30 * time.Second,
			MaxAttempts: 10, DrainTimeout: 10 * time.Second, DelayMaxBytes: 10 << 30, RowRate: engine.DefaultRowRate,
			ManyLanes: engine.DefaultManyLanes, Pack: true,
		},
		recordLatency: 20 * time.Microsecond,
	}
}

func likeKafka(s *setup) { s.broker.PerTenant, s.broker.Leased = false, false }
func oneShard(s *setup)  { s.broker.Shards = 1 }
func unpacked(s *setup)  { s.engine.Pack = false }

// pool is a broker, a store, a sink and the workers between them.
type pool struct {
	t *testing.T
	setup
	cluster *membroker.Cluster
	store   *memstore.Store
	start   time.Time
	// running waits for workers, and for calls that land late.
	running sync.WaitGroup

	mu        sync.Mutex
	random    *rand.Rand
	workers   []*worker
	published []sent
	requests  []request
	receipts  []receipt.Receipt
	history   []string
	// answer is the sink. It may be replaced with setAnswer.
	answer func(m *sinks.Message) (latency time.Duration, err error)
	// faultRate is the share of calls that go wrong.
	faultRate float64
	// broken names the calls that fail, or with errHang never return.
	broken map[string]error
	// calls counts the calls by name, and under names in lower case what they wrote or read.
	calls map[string]int
	// lows are where the runs of the backlog index last began in the delay log.
	lows map[store.RunKey]int64
}

// sent is a published message. Its id is its index in pool.published.
type sent struct {
	tenant, key string
	class       string
	partition   int
	cost        int64
	at          time.Time
	nature
}

// story runs a script against a pool with that default limit and no workers yet.
func story(t *testing.T, limit string, script func(p *pool), changes ...func(*setup)) {
	t.Helper()
	s := defaults()
	for _, change := range changes {
		change(&s)
	}
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, s)
		defer p.close()
		p.setRule(policy.Default, "", policy.Settings{Limit: limits(t, limit)})
		script(p)
	})
}

func newPool(t *testing.T, s setup) *pool {
	p := &pool{
		t: t, setup: s, cluster: membroker.New(s.broker), store: memstore.New(), start: time.Now(),
		broken: map[string]error{}, calls: map[string]int{}, lows: map[store.RunKey]int64{},
		random: rand.New(rand.NewPCG(s.seed, 1)),
		answer: func(*sinks.Message) (time.Duration, error) { return time.Millisecond, nil },
	}
	var err error
	p.engine.Extract, err = extract.Parse("header:Tenant", "_unknown", "header:Cost", "header:Key")
	p.must(err)
	p.engine.Pool, _, err = p.store.Define(t.Context(), store.Definition{
		Source: "memory", TenantFrom: "header:Tenant", Delay: "delay", Shards: s.broker.Shards, Hash: message.ShardHash, Format: message.Format,
	})
	p.must(err)
	return p
}

func (p *pool) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *pool) close() {
	for _, w := range p.workers {
		w.thaw()
		w.cancel()
	}
	p.running.Wait()
	if p.t.Failed() {
		p.t.Logf("seed %d, history:\n%s", p.seed, strings.Join(p.history[max(len(p.history)-400, 0):], "\n"))
	}
}

func (p *pool) note(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.history = append(p.history, fmt.Sprintf("%9.3f ", time.Since(p.start).Seconds())+fmt.Sprintf(format, args...))
}

// Write puts the workers' logs into the history.
func (p *pool) Write(line []byte) (int, error) {
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
	p.note("%s", text)
	return len(line), nil
}

func (p *pool) draw() float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.random.Float64()
}

func (p *pool) upTo(d time.Duration) time.Duration { return time.Duration(p.draw() * float64(d)) }

func limits(t *testing.T, text string) *throttle.Limits {
	t.Helper()
	parsed, err := throttle.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return &parsed
}

func (p *pool) edit(rule policy.Rule) {
	p.t.Helper()
	p.must(p.store.EditRules(p.t.Context(), "test", []policy.Rule{rule}))
}

func (p *pool) setRule(kind policy.Kind, name string, s policy.Settings) {
	p.t.Helper()
	p.edit(policy.Rule{Key: policy.Key{Kind: kind, Name: name}, Settings: s})
}

func (p *pool) setLimit(tenant, limit string) {
	p.t.Helper()
	p.setRule(policy.Tenant, tenant, policy.Settings{Limit: limits(p.t, limit)})
}

func (p *pool) pause(tenant string, paused bool) {
	p.t.Helper()
	p.edit(policy.Rule{Key: policy.Key{Kind: policy.Pause, Name: tenant}, Deleted: !paused})
}

func (p *pool) setAnswer(answer func(m *sinks.Message) (time.Duration, error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answer = answer
}

// breakCalls makes the calls of that name fail with err, or mends them if it is nil.
func (p *pool) breakCalls(name string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.broken[name] = err
}

func (p *pool) count(name string, n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls[name] += n
}

func (p *pool) callsSoFar() map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.calls)
}

// callsDuring sleeps, and returns what was counted meanwhile.
func (p *pool) callsDuring(d time.Duration) map[string]int {
	p.mu.Lock()
	p.calls = map[string]int{}
	p.mu.Unlock()
	time.Sleep(d)
	return p.callsSoFar()
}

// startWorker adds a worker without waiting for it.
func (p *pool) startWorker() *worker {
	ctx, cancel := context.WithCancel(context.Background())
	w := &worker{pool: p, cancel: cancel, exited: make(chan struct{}), following: map[int]int{}, lent: map[string]bool{}}
	w.dead, w.kill = context.WithCancel(context.Background())
	p.mu.Lock()
	p.workers = append(p.workers, w)
	w.name = "w" + strconv.Itoa(len(p.workers))
	p.mu.Unlock()

	cfg := p.engine
	cfg.Info.Name = w.name
	cfg.Log = slog.New(slog.NewTextHandler(workerLog{w}, &slog.HandlerOptions{Level: slog.LevelDebug})).With("w", w.name)
	w.health = health.New(cfg.Log)
	cfg.Health, cfg.Observer = w.health, w
	cfg.Store, cfg.Broker = faultyStore{p.store, w}, faultyBroker{p.cluster.Open(), w}
	switch {
	case !p.batches:
		cfg.Sink = sink{w}
	case p.mixes:
		cfg.Sink = mixedSink{batchSink{sink{w}}}
	default:
		cfg.Sink = batchSink{sink{w}}
	}
	if p.keepsReceipts {
		cfg.Receipts = receiptWriter{w}
	}
	if p.classifies {
		var err error
		cfg.Extract, err = cfg.Extract.WithClass("header:Class")
		p.must(err)
	}
	cfg.Check = func(violation error) { p.t.Errorf("at %s, %s: %v", time.Since(p.start), w.name, violation) }
	if p.rewire != nil {
		p.rewire(w, &cfg)
	}
	p.running.Go(func() {
		defer close(w.exited)
		w.err = engine.Run(ctx, cfg)
	})
	return w
}

// work starts n workers, and waits until they have shared out the shards.
func (p *pool) work(n int) []*worker {
	workers := make([]*worker, n)
	for i := range workers {
		workers[i] = p.startWorker()
	}
	time.Sleep(2 * time.Second)
	return workers
}

func (p *pool) publish(m sent, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	body := []byte(strconv.Itoa(len(p.published)) + " " + strings.Repeat("x", size))
	m.at, m.cost = time.Now(), max(m.cost, 1)
	p.published = append(p.published, m)
	p.cluster.Publish(m.partition, message.Message{Subject: "jobs", Body: body, Headers: []sinks.Header{
		{Name: "Tenant", Value: []byte(m.tenant)},
		{Name: "Class", Value: []byte(m.class)},
		{Name: "Cost", Value: strconv.AppendInt(nil, m.cost, 10)},
		{Name: "Key", Value: []byte(m.key)},
	}})
}

func (p *pool) send(tenant string, n int) {
	for range n {
		p.publish(sent{tenant: tenant}, 0)
	}
}

func idOf(body []byte) int {
	text, _, _ := strings.Cut(string(body), " ")
	id, _ := strconv.Atoi(text)
	return id
}

// delivered returns the tenant's accepted requests, in the order they started.
func (p *pool) delivered(tenant string) (requests []request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.requests {
		if r.tenant == tenant && r.accepted {
			requests = append(requests, r)
		}
	}
	// Sends that start at the same instant reach the sink in any order.
	slices.SortStableFunc(requests, func(a, b request) int { return cmp.Or(a.at.Compare(b.at), a.id-b.id) })
	return requests
}

func (p *pool) wantDelivered(tenant string, least, most int) {
	p.t.Helper()
	if n := len(p.delivered(tenant)); n < least || n > most {
		p.t.Errorf("at %s, %q has had %d deliveries; want %d to %d", time.Since(p.start), tenant, n, least, most)
	}
}

// wantInOrder checks that the tenant's first deliveries rise, and counts the repeats.
func (p *pool) wantInOrder(tenant string) (repeats int) {
	p.t.Helper()
	last, seen := -1, map[int]bool{}
	for _, r := range p.delivered(tenant) {
		switch {
		case seen[r.id]:
			repeats++
		case r.id < last:
			p.t.Fatalf("%q: message %d came after %d", tenant, r.id, last)
		default:
			last, seen[r.id] = r.id, true
		}
	}
	return repeats
}

func (p *pool) tenant(name string) store.Tenant {
	p.t.Helper()
	tenant, err := p.store.Tenant(p.t.Context(), name)
	p.must(err)
	return tenant
}

func (p *pool) totals() store.Counters {
	p.t.Helper()
	totals, err := p.store.Totals(p.t.Context())
	p.must(err)
	return totals
}

func (p *pool) deadLetters() []store.DeadLetter {
	p.t.Helper()
	dead, _, err := p.store.DeadLetters(p.t.Context(), store.DeadFilter{}, store.Page{Limit: 1 << 20})
	p.must(err)
	return dead
}

func want[T comparable](p *pool, what string, got, want T) {
	p.t.Helper()
	if got != want {
		p.t.Errorf("at %s, %s is %v; want %v", time.Since(p.start), what, got, want)
	}
}
