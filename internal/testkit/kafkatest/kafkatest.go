// Package kafkatest gives tests a Kafka cluster on loopback: Apache Kafka, or franz-go's kfake for
// quick tests and injected faults. Its client is franz-go, which shares no code with Weir's.
package kafkatest

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

const patience = 2 * time.Minute

// Cluster lasts until its test ends. Methods that can fail must run on that test's goroutine.
type Cluster struct {
	t       testing.TB
	brokers []string
	// own says that no other test uses the brokers.
	own           bool
	nodes         []*node
	opts          []kfake.Opt
	fake          *kfake.Cluster
	client        func() *kgo.Client
	clientOptions []kgo.Opt
}

// Start returns one Apache Kafka broker that all tests of the process share, or the cluster that
// WEIR_TEST_KAFKA_BROKERS names. Give topics and groups names of their own, with Name.
func Start(t testing.TB) *Cluster {
	t.Helper()
	if brokers := strings.Fields(strings.ReplaceAll(os.Getenv("WEIR_TEST_KAFKA_BROKERS"), ",", " ")); len(brokers) > 0 {
		return attach(t, brokers)
	}
	nodes, err := shared()
	if err != nil {
		t.Fatal(err)
	}
	return attach(t, clientAddresses(nodes))
}

// StartFake starts three kfake brokers. It is for tests that need Fake, Stop or Restart.
func StartFake(t testing.TB, opts ...kfake.Opt) *Cluster {
	t.Helper()
	opts = append([]kfake.Opt{kfake.DataDir(t.TempDir()), kfake.ListenFn(listenApart)}, opts...)
	fake, err := kfake.NewCluster(opts...)
	if err != nil {
		t.Fatalf("start kfake: %v", err)
	}
	c := attach(t, fake.ListenAddrs())
	var ports []int
	for _, addr := range c.brokers {
		ports = append(ports, int(netip.MustParseAddrPort(addr).Port()))
	}
	c.fake, c.opts, c.own = fake, append(opts, kfake.Ports(ports...)), true
	t.Cleanup(c.Stop)
	return c
}

// listenApart avoids the system's choice of ports. It gives those of a stopped fake to another test's, which would answer in its place.
func listenApart(network, address string) (net.Listener, error) {
	if strings.HasSuffix(address, ":0") {
		return listenReserved()
	}
	return net.Listen(network, address)
}

func attach(t testing.TB, brokers []string) *Cluster {
	c := &Cluster{t: t, brokers: brokers}
	c.client = sync.OnceValue(func() *kgo.Client { return c.NewClient() })
	return c
}

// For lends Apache Kafka to a subtest, whose clients and topics end with it.
func (c *Cluster) For(t testing.TB) *Cluster {
	lent := attach(t, c.brokers)
	lent.nodes, lent.clientOptions = c.nodes, c.clientOptions
	return lent
}

// Brokers returns the bootstrap addresses.
func (c *Cluster) Brokers() []string { return slices.Clone(c.brokers) }

// Fake returns the running kfake, for faults. A Restart replaces it.
func (c *Cluster) Fake() *kfake.Cluster {
	c.t.Helper()
	if c.fake == nil {
		c.t.Fatal("no kfake is running: use StartFake")
	}
	return c.fake
}

// Stop shuts kfake down cleanly, until Restart.
func (c *Cluster) Stop() {
	if c.fake != nil {
		c.fake.Close()
		c.fake = nil
	}
}

// Restart stops kfake if it runs, and starts it on the same ports and data.
func (c *Cluster) Restart() {
	c.t.Helper()
	if c.opts == nil {
		c.t.Fatal("only kfake can be restarted: use StartFake")
	}
	c.Stop()
	// Another process may hold one of the ports for a moment.
	c.until("restart kfake", func() (err error) {
		c.fake, err = kfake.NewCluster(c.opts...)
		return err
	})
}

// Client returns a shared client, which partitions by key as Java's does.
func (c *Cluster) Client() *kgo.Client { return c.client() }

// Admin returns the shared client's administrative calls.
func (c *Cluster) Admin() *kadm.Client { return kadm.NewClient(c.Client()) }

// NewClient returns a client of its own, closed when the test ends.
func (c *Cluster) NewClient(opts ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	client, err := kgo.NewClient(slices.Concat([]kgo.Opt{
		kgo.SeedBrokers(c.brokers...),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchMaxBytes(1<<20 + 12),
	}, c.clientOptions, opts)...)
	if err != nil {
		c.t.Fatalf("create Kafka client: %v", err)
	}
	c.t.Cleanup(client.Close)
	return client
}

// Name returns a name for a topic, group or pool that no other test has.
func Name(prefix string) string { return prefix + "-" + strings.ToLower(rand.Text()[:10]) }

// Topic creates a topic with a unique name. Each config is "name=value".
func (c *Cluster) Topic(partitions int, configs ...string) string {
	c.t.Helper()
	name := Name("test")
	c.CreateTopic(name, partitions, configs...)
	return name
}

// CreateTopic creates the named topic and waits for its leaders. Each config is "name=value".
func (c *Cluster) CreateTopic(name string, partitions int, configs ...string) {
	c.t.Helper()
	values := map[string]*string{}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		values[key] = &value
	}
	admin := c.Admin()
	if _, err := admin.CreateTopic(c.t.Context(), int32(partitions), -1, values, name); err != nil {
		c.t.Fatalf("create topic %s: %v", name, err)
	}
	c.t.Cleanup(func() {
		if c.own {
			return // its topics go with it
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if _, err := admin.DeleteTopic(ctx, name); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			c.t.Errorf("delete topic %s: %v", name, err)
		}
	})
	c.until("wait for topic "+name, func() error {
		ends, err := admin.ListEndOffsets(c.t.Context(), name)
		if err == nil && len(ends[name]) < partitions {
			return kerr.UnknownTopicOrPartition
		}
		return errors.Join(err, ends.Error())
	})
	c.AwaitKnown(name)
}

// Produce stores the records through the shared client, and fills in their partitions and offsets.
func (c *Cluster) Produce(records ...*kgo.Record) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	if err := c.Client().ProduceSync(ctx, records...).FirstErr(); err != nil {
		c.t.Fatalf("produce: %v", err)
	}
}

// Consume waits for the topic's first n committed records, and returns those and any that came with them.
func (c *Cluster) Consume(topic string, n int) []*kgo.Record {
	c.t.Helper()
	client := c.NewClient(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	var records []*kgo.Record
	for len(records) < n {
		if ctx.Err() != nil {
			c.t.Fatalf("topic %s has %d records, want %d", topic, len(records), n)
		}
		records = append(records, client.PollFetches(ctx).Records()...)
	}
	return records
}

func (c *Cluster) until(what string, try func() error) {
	c.t.Helper()
	// The longer it takes, the busier the brokers are, and the less they are asked.
	for start := time.Now(); ; time.Sleep(min(20*time.Millisecond+time.Since(start)/5, 500*time.Millisecond)) {
		err := try()
		if err == nil {
			return
		}
		if time.Since(start) > patience {
			c.t.Fatalf("%s: %v", what, err)
		}
	}
}
