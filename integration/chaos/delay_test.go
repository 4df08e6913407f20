package chaos

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// delayLog is what somebody else can do to a pool's delay log.
type delayLog interface {
	// limit makes the broker refuse it more space, until lift is called.
	limit() (lift func())
	purge()
	recreate()
}

// poolWithDelayLog takes its Kafka from start.
func poolWithDelayLog(t *testing.T, kind rig.Kind, start func(testing.TB) *kafkatest.Cluster, env ...string) (*rig.Pool, delayLog) {
	env = append(env, rig.OneAtATime, "WEIR_SHARDS=1")
	if kind == rig.NATS {
		p := rig.New(t, kind, env...)
		return p, delayStream{p.Broker.(*rig.NATSBroker), t}
	}
	source := rig.NewKafka(t, start(t), kind)
	return rig.NewOn(t, source, pgtest.URL(t), env...), delayTopic{source, t}
}

func TestADelayLogThatTheBrokerCallsFullLosesNothing(t *testing.T) {
	onEach(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		fake := func(t testing.TB) *kafkatest.Cluster { return kafkatest.StartFake(t) }
		p, log := poolWithDelayLog(t, kind, fake, "WEIR_DEFAULT_LIMIT=5/s")
		w := p.Start(1)[0]
		lift := log.limit()
		p.Dump("acme", 600)
		w.AwaitNotReady("deferring")
		p.AwaitProgress([]string{"acme"}, 10)
		held := p.Overview().Totals.Deferred // a backlog also counts what is on its way there
		rig.Check(t, rig.Want(held < 300, "the full delay log took %d messages", held))

		lift()
		w.AwaitReady()
		p.AwaitDelayLog(300)
		limited := checker.Scope{To: time.Now()}
		p.Run("limit", "set", "--default", "unlimited", "--concurrency", "1")
		p.AwaitDelivered()
		p.Stop()
		h := p.History()
		rig.Check(t, rig.CheckClean(h)...)
		rig.Check(t, rig.CheckLimit(h, checker.Limit{Count: 5, Period: time.Second, Burst: 5}, 1, limited))
	})
}

func TestAPurgedDelayLogIsReportedAsLost(t *testing.T) {
	onEach(t, rig.Brokers, func(t *testing.T, kind rig.Kind) { testEmptiedDelayLog(t, kind, delayLog.purge) })
}

func TestARecreatedDelayLogIsReportedAsLost(t *testing.T) {
	onEach(t, rig.Brokers, func(t *testing.T, kind rig.Kind) { testEmptiedDelayLog(t, kind, delayLog.recreate) })
}

// testEmptiedDelayLog fills the log again in the other order, so that positions which a recreated log gives out
// anew hold the other tenant's messages. One shard makes them share a Kafka partition.
func testEmptiedDelayLog(t *testing.T, kind rig.Kind, empty func(delayLog)) {
	const each = 50
	p, log := poolWithDelayLog(t, kind, kafkatest.Start)
	p.Run("tenant", "pause", "acme")
	p.Run("tenant", "pause", "globex")
	w := p.Start(1)[0]
	deferMore := func(backlog int64, tenants ...string) {
		for _, tenant := range tenants {
			batch := make([]rig.Message, each)
			for i := range batch {
				batch[i] = p.Next(tenant)
				batch[i].ID = tenant + "-" + batch[i].ID
			}
			p.Publish(batch...)
			p.AwaitTenant(tenant, "have its backlog indexed", func(s admin.Tenant) bool { return s.Deferred == backlog })
		}
	}
	deferMore(each, "acme", "globex")
	empty(log)
	deferMore(2*each, "globex", "acme")

	for _, tenant := range []string{"acme", "globex"} {
		p.Run("tenant", "resume", tenant)
		got := p.AwaitTenant(tenant, "be drained", func(s admin.Tenant) bool { return s.Backlog+s.Held == 0 })
		requests := p.Receiver.Requests(tenant)
		rig.Must(t, rig.Want(got.Lost == each && got.Delivered == each && len(requests) == each,
			"tenant %q had %d requests, and counts %+v", tenant, len(requests), got.Counters))
		for i, r := range requests {
			rig.Check(t, rig.Want(r.ID == tenant+"-"+strconv.Itoa(each+i+1), "request %d of tenant %q is for message %s", i+1, tenant, r.ID))
		}
	}
	w.AwaitLog("messages are lost")
	p.Publish(p.Next("acme"))
	p.AwaitAccepted("acme", each+1)
	w.AwaitReady()
	p.Stop()
}

type delayStream struct {
	*rig.NATSBroker
	t *testing.T
}

func (d delayStream) config() jetstream.StreamConfig {
	return d.Stream(rig.DelayStream).CachedInfo().Config
}

func (d delayStream) limit() (lift func()) {
	setMaxBytes := func(n int64) {
		config := d.config()
		config.MaxBytes = n
		_, err := d.JS.UpdateStream(d.t.Context(), config)
		rig.Must(d.t, err)
	}
	setMaxBytes(32 << 10)
	return func() { setMaxBytes(-1) }
}

func (d delayStream) purge() { rig.Must(d.t, d.Stream(rig.DelayStream).Purge(d.t.Context())) }

func (d delayStream) recreate() {
	config := d.config()
	rig.Must(d.t, d.JS.DeleteStream(d.t.Context(), rig.DelayStream))
	// The worker may get there first.
	if _, err := d.JS.CreateStream(d.t.Context(), config); !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		rig.Must(d.t, err)
	}
}

type delayTopic struct {
	*rig.KafkaBroker
	t *testing.T
}

// limit answers as a broker with a full disk does. Kafka has no byte limit that refuses writes, so this needs kfake.
func (d delayTopic) limit() (lift func()) {
	return d.Cluster.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: d.DelayTopic, Err: kerr.KafkaStorageError, Count: -1}).Remove
}

func (d delayTopic) purge() {
	_, end := d.DelaySize()
	var upTo kadm.Offsets
	upTo.AddOffset(d.DelayTopic, 0, end, -1)
	deleted, err := d.Cluster.Admin().DeleteRecords(d.t.Context(), upTo)
	rig.Must(d.t, errors.Join(err, deleted.Error()))
}

func (d delayTopic) recreate() {
	admin, forever := d.Cluster.Admin(), "-1"
	_, err := admin.DeleteTopic(d.t.Context(), d.DelayTopic)
	rig.Must(d.t, err)
	_, err = admin.CreateTopic(d.t.Context(), 1, -1, map[string]*string{"retention.ms": &forever, "retention.bytes": &forever}, d.DelayTopic)
	// The worker may get there first.
	if !errors.Is(err, kerr.TopicAlreadyExists) {
		rig.Must(d.t, err)
	}
}
