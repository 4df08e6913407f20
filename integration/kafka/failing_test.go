package kafka

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

// In these tests the first call of next stalls the laggard, and the second kills the victim.

// ownTopicsOn creates the pool's own topics, so that the test decides which broker leads them.
func (p *pool) ownTopicsOn(replicas ...int32) {
	for _, topic := range []string{p.inbox, p.delay} {
		p.c.place(topic, shards, replicas, "retention.ms=-1")
	}
}

func intakeFollowsMovedLeader(t *testing.T, c *cluster, next func()) {
	p := c.newPool(c.placedTopic(1, []int32{laggard, bystander, victim}))
	p.Start(1)
	p.pass(10)
	c.moveLeader(p.source, bystander, victim, laggard)
	p.pass(10)
	next()
	p.pass(10)
	p.wantClean()
}

func intakeLeavesStalledReplicaOfItsRack(t *testing.T, c *cluster, next func()) {
	tp := c.startTap()
	p := c.newPool(c.placedTopic(1, []int32{bystander, victim, laggard}), tp.env(), fmt.Sprint("WEIR_KAFKA_RACK=rack-", laggard))
	p.ownTopicsOn(bystander, victim, laggard)
	p.Start(1)
	p.pass(10)
	tp.awaitFetch(laggard, p.source)
	next()
	p.pass(10)
	p.wantClean()
}

func trimCountsWithoutStalledReplica(t *testing.T, c *cluster, next func()) {
	tp := c.startTap()
	p := c.newPool(c.placedTopic(1, []int32{bystander, victim, laggard}), tp.env(), "WEIR_DEFAULT_LIMIT=20/s", "WEIR_HOLD=100ms")
	p.ownTopicsOn(bystander, victim, laggard)
	w := p.Start(1)[0]
	next()
	p.pass(1)
	w.AwaitReady()
	stayedReady := p.watchReady("trim the")
	// The second round shows that a trim which the laggard never confirms holds up no later one.
	for range 2 {
		p.pass(60)
		p.awaitTrimmed(p.inbox)
		p.awaitTrimmed(p.delay)
	}
	time.Sleep(6 * time.Second) // longer than a worker keeps quiet about what fails
	stayedReady()
	p.wantClean()
}

func anyKnownBrokerServes(t *testing.T, c *cluster, next func()) {
	p := c.newPool(c.Topic(3), "WEIR_KAFKA_BROKERS="+c.Brokers()[victim])
	w := p.Start(1)[0]
	p.pass(10)
	next()
	next()
	p.pass(30)
	w.AwaitReady()
	p.wantClean()
}

// The victim leads the inbox, and is replaced only when its session with the controller has run out, after 9 s.
func slowFailoverCausesNoRebalance(t *testing.T, c *cluster, next func()) {
	p := c.namedPool(c.poolCoordinatedBy(bystander), c.placedTopic(2, []int32{bystander, laggard}, "min.insync.replicas=1"), longSession)
	p.ownTopicsOn(victim, bystander, laggard)
	p.Start(2)
	p.pass(10)
	noRebalance := p.watchGroup()
	next()
	next()
	p.pass(30)
	noRebalance()
	p.wantClean()
}

// poolCoordinatedBy returns a name for a pool whose group that broker coordinates.
func (c *cluster) poolCoordinatedBy(broker int32) (name string) {
	rig.Await(c.t, "a name", func() error {
		name = kafkatest.Name("pool")
		found := c.Admin().FindGroupCoordinators(c.t.Context(), "weir-"+name)["weir-"+name]
		return rig.Want(found.Err == nil && found.NodeID == broker, "the last has %+v", found)
	})
	return name
}

// doomedTail is a source partition that an unclean election cuts back from 20 records to 10.
// The last record that it loses is dated in the future, so all later ones seem older.
type doomedTail struct {
	*pool
	tap  *tap
	sent []string
}

func newDoomedTail(c *cluster, next func()) *doomedTail {
	d := &doomedTail{tap: c.startTap()}
	d.pool = c.newPool(c.placedTopic(1, []int32{victim, laggard}, "min.insync.replicas=1", "unclean.leader.election.enable=true"), d.tap.env())
	d.ownTopicsOn(bystander, victim, laggard)
	d.Start(1)
	d.write(10, time.Now())
	c.awaitPartitions(d.source, "be in sync", func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) == 2 })
	d.AwaitAccepted("acme", 10)
	next()
	d.write(9, time.Now()) // acknowledged once the laggard no longer counts as in sync
	d.write(1, time.Now().Add(30*time.Minute))
	d.AwaitAccepted("acme", 20)
	d.awaitCommitted()
	return d
}

// write returns the offset of the first record.
func (d *doomedTail) write(n int, at time.Time) int64 {
	records := make([]*kgo.Record, n)
	for i := range records {
		id := strconv.Itoa(len(d.sent) + 1)
		records[i], d.sent = newRecord(d.source, "acme", id), append(d.sent, id)
		records[i].Timestamp = at
	}
	d.produce(records...)
	return records[0].Offset
}

// refill waits for the election, and writes over the offsets that it took back.
func (d *doomedTail) refill(n int) {
	d.c.awaitLeader(d.source, laggard)
	d.producer = d.c.NewClient() // the old one's sequence numbers went with the tail
	offset := d.write(n, time.Now())
	rig.Must(d.c.t, rig.Want(offset == 10, "the new leader's log ended at %d, want 10", offset))
}

func (d *doomedTail) wantAllDeliveredAndLossLogged() {
	d.AwaitAccepted("acme", len(d.sent))
	var got []string
	for _, r := range d.Receiver.Requests() {
		got = append(got, r.ID)
	}
	rig.Check(d.c.t, rig.Want(slices.Equal(got, d.sent), "delivered %v, want %v", got, d.sent))
	keys := map[string]string{}
	for _, r := range d.Receiver.Requests() {
		rig.Check(d.c.t, rig.Want(keys[r.Key] == "" || keys[r.Key] == r.ID, "messages %s and %s share the idempotency key %s", keys[r.Key], r.ID, r.Key))
		keys[r.Key] = r.ID
	}
	d.awaitLogged("error", d.source)
}

func uncleanElectionToShorterLog(_ *testing.T, c *cluster, next func()) {
	d := newDoomedTail(c, next)
	next()
	d.refill(5)
	d.wantAllDeliveredAndLossLogged()
}

// The worker's offset is in range again by the time it looks, so only the leader's epoch tells.
func uncleanElectionToRefilledLog(_ *testing.T, c *cluster, next func()) {
	d := newDoomedTail(c, next)
	refilled := make(chan struct{})
	d.tap.handleWith(func(x *exchange) []byte {
		if x.broker == laggard && !x.await(refilled) {
			return nil
		}
		return x.forward()
	})
	next()
	d.refill(30)
	close(refilled)
	d.wantAllDeliveredAndLossLogged()
}

func uncleanElectionUnderStoppedPool(_ *testing.T, c *cluster, next func()) {
	d := newDoomedTail(c, next)
	d.Stop()
	next()
	d.refill(30)
	c.awaitLeader(d.inbox, bystander)
	d.Start(1)
	d.wantAllDeliveredAndLossLogged()
}
