package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

const shards = 2

// longSession outlasts the stalls of a busy machine, so that a rebalance can only be the worker's doing.
const longSession = "WEIR_KAFKA_SESSION_TIMEOUT=1m"

// pool has a source whose records name their tenant in a header. It sends a tenant's messages one at a time.
type pool struct {
	*rig.Pool
	c                                 *cluster
	name, source, inbox, delay, group string
	producer                          *kgo.Client
}

// newPool returns a pool with no workers on an existing topic.
func (c *cluster) newPool(source string, env ...string) *pool {
	return c.namedPool(kafkatest.Name("pool"), source, env...)
}

func (c *cluster) namedPool(name, source string, env ...string) *pool {
	c.t.Helper()
	p := &pool{
		c: c, name: name, source: source, group: "weir-" + name, inbox: "weir-" + name + "-inbox", delay: "weir-" + name + "-delay",
		producer: c.NewClient(kgo.RecordPartitioner(kgo.ManualPartitioner())),
	}
	c.deleteAtEnd(p.inbox, p.delay)
	var partitions []kmsg.MetadataResponseTopicPartition
	rig.Await(c.t, "the source", func() (err error) { partitions, err = c.describe(source); return err })
	broker := &sourceTopic{&rig.KafkaBroker{Cluster: c.Cluster, Pool: name, Topic: source}, p.producer, len(partitions)}
	p.Pool = rig.NewOn(c.t, broker, pgtest.URL(c.t), append([]string{
		fmt.Sprint("WEIR_SHARDS=", shards), "WEIR_LEASE_TTL=1m", "WEIR_KAFKA_SESSION_TIMEOUT=10s", "WEIR_DEFAULT_CONCURRENCY=1",
	}, env...)...)
	return p
}

// sourceTopic deals each tenant's numbered messages round all partitions, however many there are.
type sourceTopic struct {
	*rig.KafkaBroker
	producer   *kgo.Client
	partitions int
}

func (s *sourceTopic) Append(ctx context.Context, messages []rig.Message) (positions []rig.Position, err error) {
	var records []*kgo.Record
	for _, m := range messages {
		number, err := strconv.Atoi(m.ID)
		if err != nil {
			return nil, err
		}
		r := newRecord(s.Topic, m.Tenant, m.ID)
		r.Partition, r.Value = int32(number%s.partitions), m.Body
		records = append(records, r)
	}
	err = s.producer.ProduceSync(ctx, records...).FirstErr()
	for _, r := range records {
		positions = append(positions, rig.Position{Partition: int(r.Partition), Offset: r.Offset})
	}
	return positions, err
}

func newRecord(topic, tenant, id string) *kgo.Record {
	return &kgo.Record{Topic: topic, Value: []byte(id), Headers: []kgo.RecordHeader{
		{Key: rig.TenantHeader, Value: []byte(tenant)}, {Key: rig.IDHeader, Value: []byte(id)},
	}}
}

// produce stores records that the pool's history does not know.
func (p *pool) produce(records ...*kgo.Record) {
	p.c.t.Helper()
	ctx, cancel := context.WithTimeout(p.c.t.Context(), rig.Patience())
	defer cancel()
	rig.Must(p.c.t, p.producer.ProduceSync(ctx, records...).FirstErr())
}

// pass publishes n more messages of a tenant, and waits until all so far are delivered.
func (p *pool) pass(n int) {
	p.c.t.Helper()
	p.Dump("acme", n)
	p.AwaitDelivered()
}

// wantClean expects every message to be delivered once and in order.
func (p *pool) wantClean() {
	p.c.t.Helper()
	p.AwaitDelivered()
	rig.Check(p.c.t, rig.CheckClean(p.History())...)
}

// awaitMembers waits until the group is at rest with n members, and returns them.
func (p *pool) awaitMembers(n int) []kadm.DescribedGroupMember {
	p.c.t.Helper()
	var group kadm.DescribedGroup
	rig.Await(p.c.t, fmt.Sprint("the group to have ", n, " members"), func() error {
		groups, err := p.c.Admin().DescribeGroups(p.c.t.Context(), p.group)
		group = groups[p.group]
		atRest := group.State == "Stable" || group.State == "Empty"
		return errors.Join(err, group.Err, rig.Want(atRest && len(group.Members) == n, "it is %s with %d", group.State, len(group.Members)))
	})
	return group.Members
}

// generation waits until the group is at rest with all workers. Only the coordinator's own log tells the number.
func (p *pool) generation() (latest int32) {
	p.c.t.Helper()
	p.awaitMembers(len(p.Workers()))
	// The coordinator describes a group before its record can be read.
	rig.Await(p.c.t, "the coordinator to store the group", func() error {
		members := 0
		for _, r := range p.c.readAll("__consumer_offsets") {
			var key kmsg.GroupMetadataKey
			var value kmsg.GroupMetadataValue
			if key.ReadFrom(r.Key) == nil && key.Version == 2 && key.Group == p.group {
				rig.Must(p.c.t, value.ReadFrom(r.Value))
				latest, members = value.Generation, len(value.Members)
			}
		}
		return rig.Want(members == len(p.Workers()), "generation %d of %s has %d members", latest, p.group, members)
	})
	return latest
}

// watchGroup returns a check that the group has not rebalanced since.
func (p *pool) watchGroup() (check func()) {
	p.c.t.Helper()
	before := p.generation()
	return func() {
		p.c.t.Helper()
		after := p.generation()
		rig.Check(p.c.t, rig.Want(after == before, "the group went from generation %d to %d", before, after))
	}
}

// watchReady returns a check that the workers have been ready ever since. It is made at the test's end at the latest.
// A busy machine can make any request time out, so that cause counts only if it has one of the telling words.
func (p *pool) watchReady(telling ...string) (check func()) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, w := range p.Workers() {
		url := w.URL() + "/readyz"
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
				for cause := range strings.Lines(whyNotReady(url)) {
					if !timedOut.MatchString(cause) || slices.ContainsFunc(telling, func(word string) bool { return strings.Contains(cause, word) }) {
						p.c.t.Errorf("worker %d was not ready: %s", w.PID(), cause)
						return
					}
				}
			}
		})
	}
	check = func() { stop(); running.Wait() }
	p.c.t.Cleanup(check)
	return check
}

var timedOut = regexp.MustCompile(`deadline exceeded|i/o timeout|Request Timed Out`)

func whyNotReady(url string) string {
	response, err := http.Get(url)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return ""
	}
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return string(body)
}

// awaitLogged waits for a line of some worker's log at that level, with all the words in any case.
func (p *pool) awaitLogged(level string, words ...string) {
	p.c.t.Helper()
	words = append(words, `"level":"`+level+`"`)
	rig.Await(p.c.t, "the log", func() error {
		for _, w := range p.Workers() {
			for line := range strings.Lines(strings.ToLower(w.Log())) {
				if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
					return nil
				}
			}
		}
		return fmt.Errorf("no line has all of %q", words)
	})
}

// awaitCommitted waits until the group's offsets are at the source's end.
func (p *pool) awaitCommitted() {
	p.c.t.Helper()
	rig.Await(p.c.t, "the group's offsets", func() error {
		ends, endErr := p.c.Admin().ListEndOffsets(p.c.t.Context(), p.source)
		committed, err := p.c.Admin().FetchOffsets(p.c.t.Context(), p.group)
		ends.Each(func(end kadm.ListedOffset) {
			at, _ := committed.Lookup(p.source, end.Partition)
			err = errors.Join(err, rig.Want(at.At == end.Offset, "partition %d is at %d of %d", end.Partition, at.At, end.Offset))
		})
		return errors.Join(endErr, err)
	})
}

// awaitTrimmed waits until the topic has been given records, and holds none. It returns how many it was given.
func (p *pool) awaitTrimmed(topic string) (given int64) {
	p.c.t.Helper()
	rig.Await(p.c.t, topic+" to be trimmed", func() error {
		starts, startErr := p.c.Admin().ListStartOffsets(p.c.t.Context(), topic)
		ends, endErr := p.c.Admin().ListEndOffsets(p.c.t.Context(), topic)
		var trimmed int64
		given = 0
		starts.Each(func(start kadm.ListedOffset) { trimmed += start.Offset })
		ends.Each(func(end kadm.ListedOffset) { given += end.Offset })
		return errors.Join(startErr, endErr, starts.Error(), ends.Error(), rig.Want(given > 0 && trimmed == given, "%d of %d records are", trimmed, given))
	})
	return given
}
