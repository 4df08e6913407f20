package kafka

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

func foreignMemberIsNamed(t *testing.T, c *cluster) {
	p := c.newPool(c.Topic(4))
	w := p.Start(1)[0]
	p.pass(8)
	stranger := c.NewClient(kgo.ClientID("stray-reporter"), kgo.ConsumerGroup(p.group), kgo.ConsumeTopics(p.source),
		kgo.ServerSideBalancer(), kgo.Balancers(kgo.RangeBalancer()), kgo.DisableAutoCommit())
	rig.Await(t, "the stranger to join", func() error {
		member, _ := stranger.GroupMetadata()
		return rig.Want(member != "", "it has not")
	})
	w.AwaitNotReady("stray-reporter")
	p.Dump("acme", 8)
	stranger.Close()
	w.AwaitReady()
	p.wantClean()
}

func fetchQuotaIsWaitedOut(t *testing.T, c *cluster) {
	waitOutQuota(t, c, "consumer_byte_rate", 20_000, 9)
}

// The broker then ignores the connection for longer than the group's session.
func produceQuotaIsWaitedOut(t *testing.T, c *cluster) {
	waitOutQuota(t, c, "producer_byte_rate", 10_000, 6)
}

// waitOutQuota sends messages of 40 kB that do not compress. One broker has all the work, since each counts apart.
func waitOutQuota(t *testing.T, c *cluster, quota string, bytesPerSecond float64, messages int) {
	p := c.newPool(c.placedTopic(1, []int32{0, 1, 2}))
	clientID := "weir-" + p.name
	altered, err := c.Admin().AlterClientQuotas(t.Context(), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id", Name: &clientID}},
		Ops:    []kadm.AlterClientQuotaOp{{Key: quota, Value: bytesPerSecond}},
	}})
	rig.Must(t, err)
	rig.Must(t, altered[0].Err)
	p.ownTopicsOn(0, 1, 2)
	p.Start(1)
	noRebalance, stayedReady := p.watchGroup(), p.watchReady("throttl")
	for range messages {
		m := p.Next("acme")
		m.Body = make([]byte, 40_000)
		rand.Read(m.Body)
		p.Publish(m)
	}
	p.AwaitDelivered()
	p.pass(1)
	stayedReady()
	noRebalance()
	p.wantClean()
	p.awaitLogged("warn", "throttl")
}

func idleWorkersAreQuiet(t *testing.T, c *cluster) {
	// The window is no multiple of the 2, 3 and 5 s after which requests repeat, or it could count a round at each end.
	const workers, connectionsEach, window = 3, 6, 8500 * time.Millisecond
	source := kafkatest.Name("wide")
	_, err := c.Admin().CreateTopic(t.Context(), 100, 1, nil, source) // the source's followers would only cost time
	rig.Must(t, err)
	c.deleteAtEnd(source)
	c.AwaitKnown(source)
	tp := c.startTap()
	p := c.newPool(source, tp.env(), "WEIR_SHARDS=16")
	p.Start(workers)
	p.awaitMembers(workers)
	var burst []rig.Message
	for _, tenant := range rig.Tenants("tenant", 20) {
		for range 100 {
			burst = append(burst, p.Next(tenant))
		}
	}
	p.Publish(burst...)
	p.AwaitDelivered()
	p.awaitCommitted()
	p.awaitTrimmed(p.inbox)

	before, start := len(tp.calls()), time.Now()
	time.Sleep(window)
	idle, kinds := tp.calls()[before:], map[string]int{}
	rate := float64(len(idle)) / time.Since(start).Seconds()
	for _, call := range idle {
		kinds[kmsg.NameForKey(call.request.Key())]++
	}
	t.Logf("%.1f requests a second: %v in %v", rate, kinds, window)
	rig.Check(t, rig.Want(rate > 0 && rate < 20, "want under 20"))
	for broker, r := range tp.relays {
		open := r.open.Load()
		t.Logf("broker %d has %d connections", broker, open)
		rig.Check(t, rig.Want(open > 0 && open <= workers*connectionsEach, "want at most %d for each worker", connectionsEach))
	}
}

func oldFormatStopsOnlyItsPartition(t *testing.T, c *cluster) {
	p := c.newPool(c.placedTopic(2, []int32{bystander}, "min.insync.replicas=1"), longSession)
	spoilt := newRecord(p.source, "old", "1")
	spoilt.Partition = 1
	p.produce(spoilt)
	rewriteInFormat1(t, filepath.Join(c.DataDir(bystander), p.source+"-1", fmt.Sprintf("%020d.log", 0)))
	w := p.Launch()
	w.AwaitNotReady(p.source + "/1")
	noRebalance := p.watchGroup()
	for i := 1; i <= 20; i++ {
		p.produce(newRecord(p.source, "acme", strconv.Itoa(i)))
		p.AwaitAccepted("acme", i)
		time.Sleep(200 * time.Millisecond)
	}
	noRebalance()
	w.AwaitNotReady(p.source + "/1")

	// The operator gives the record up.
	deleted, err := c.Admin().DeleteRecords(t.Context(), kadm.Offsets{p.source: {1: {Topic: p.source, Partition: 1, At: 1}}})
	rig.Must(t, errors.Join(err, deleted.Error()))
	later := newRecord(p.source, "old", "2")
	later.Partition = 1
	p.produce(later)
	p.AwaitAccepted("old", 1)
	w.AwaitReady()
}

// rewriteInFormat1 replaces a segment's only batch with a message of Kafka 0.10, of the same size.
// Kafka 4 no longer writes those, but serves the ones that an earlier version left on its disk.
func rewriteInFormat1(t *testing.T, segment string) {
	file, err := os.OpenFile(segment, os.O_WRONLY, 0)
	rig.Must(t, err)
	defer file.Close()
	info, err := file.Stat()
	rig.Must(t, err)
	m := kmsg.MessageV1{Magic: 1, Timestamp: time.Now().UnixMilli(), MessageSize: int32(info.Size()) - 12}
	m.Value = bytes.Repeat([]byte("x"), int(info.Size())-len(m.AppendTo(nil)))
	data := m.AppendTo(nil)
	binary.BigEndian.PutUint32(data[12:], crc32.ChecksumIEEE(data[16:]))
	_, err = file.WriteAt(data, 0)
	rig.Must(t, err)
}
