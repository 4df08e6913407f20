package kafkatest

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"
)

// startPatience is long because test machines are often overloaded.
const startPatience = 4 * time.Minute

// Apache describes a cluster of Apache Kafka. Its brokers have the ids 0, 1 and so on, and the racks rack-0, rack-1 and so on.
type Apache struct {
	// Nodes is the number of brokers, and the default replication factor. Zero is one.
	Nodes int
	// Security is the protocol of the listener named CLIENT, such as SASL_SSL. The others are PLAINTEXT.
	Security string
	// Listeners gives the protocol of each further listener, by its name. Cluster.Listener has their addresses.
	Listeners map[string]string
	// Classes is a directory of compiled plug-ins for the brokers.
	Classes string
	// Properties are added to each broker's configuration, as "name=value".
	Properties []string
	// FormatArgs are added to those of kafka-storage format.
	FormatArgs []string
	// FullSpeed is for long runs. It gives the brokers memory and the optimising compiler, and they start more slowly.
	FullSpeed bool
	// Advertise, if set, gives the address that others are told for a broker's listener, CLIENT or
	// REPLICATION, so that a test can put a proxy there.
	Advertise func(broker int, listener, address string) string
	// ClientOptions let the cluster's own clients in.
	ClientOptions []kgo.Opt
}

// terse has a broker log only warnings and its start. Logging all that it does would take much of its time.
var terse = []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"}

// shared is the broker behind Start. Its watchdog removes it when the test process ends.
var shared = sync.OnceValues(Apache{}.start)

// StartApache starts a cluster for this test alone.
func StartApache(t testing.TB, a Apache) *Cluster {
	t.Helper()
	nodes, err := a.start()
	t.Cleanup(func() {
		if err := removeNodes(nodes); err != nil {
			t.Errorf("remove Kafka: %v", err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	c := attach(t, clientAddresses(nodes))
	c.nodes, c.clientOptions, c.own = nodes, a.ClientOptions, true
	return c
}

func clientAddresses(nodes []*node) (addresses []string) {
	for _, n := range nodes {
		addresses = append(addresses, n.client)
	}
	return addresses
}

func (a Apache) start() (nodes []*node, err error) {
	flags := quickStart
	if a.FullSpeed {
		flags = []string{"-XX:+UseSerialGC", "-Xms1g", "-Xmx1g"}
	}
	for range max(a.Nodes, 1) {
		n, err := newNode(slices.Concat(flags, terse))
		if err != nil {
			return nodes, err
		}
		n.classes, n.extra = a.Classes, map[string]string{}
		nodes = append(nodes, n)
		for name := range a.Listeners {
			if n.extra[name], err = freeAddress(); err != nil {
				return nodes, err
			}
		}
	}
	clusterID := rand.Text()[:21] + "A" // 16 bytes in base64
	var starts errgroup.Group
	for id, n := range nodes {
		properties := a.properties(id, nodes)
		starts.Go(func() error {
			if err := n.format(clusterID, properties, a.FormatArgs); err != nil {
				return err
			}
			return n.launch()
		})
	}
	if err := starts.Wait(); err != nil {
		return nodes, err
	}
	for _, n := range nodes {
		err = errors.Join(err, n.awaitReady())
	}
	return nodes, err
}

func (a Apache) properties(id int, nodes []*node) []string {
	var voters []string
	for i, n := range nodes {
		voters = append(voters, fmt.Sprint(i, "@", n.controller))
	}
	n, replicas := nodes[id], min(len(nodes), 3)
	client, replication := n.client, n.replication
	if a.Advertise != nil {
		client, replication = a.Advertise(id, "CLIENT", client), a.Advertise(id, "REPLICATION", replication)
	}
	var extra, protocols string
	for name, protocol := range a.Listeners {
		extra, protocols = extra+","+name+"://"+n.extra[name], protocols+","+name+":"+protocol
	}
	return append([]string{
		fmt.Sprint("node.id=", id),
		fmt.Sprint("broker.rack=rack-", id),
		"process.roles=broker,controller",
		"controller.quorum.voters=" + strings.Join(voters, ","),
		"controller.listener.names=CONTROLLER",
		"inter.broker.listener.name=REPLICATION",
		"listeners=CLIENT://" + n.client + ",REPLICATION://" + n.replication + ",CONTROLLER://" + n.controller + extra,
		"advertised.listeners=CLIENT://" + client + ",REPLICATION://" + replication + extra,
		"listener.security.protocol.map=REPLICATION:PLAINTEXT,CONTROLLER:PLAINTEXT,CLIENT:" + cmp.Or(a.Security, "PLAINTEXT") + protocols,
		fmt.Sprint("default.replication.factor=", replicas),
		fmt.Sprint("offsets.topic.replication.factor=", replicas),
		fmt.Sprint("transaction.state.log.replication.factor=", replicas),
		fmt.Sprint("min.insync.replicas=", replicas/2+1),
		fmt.Sprint("transaction.state.log.min.isr=", replicas/2+1),
		// The rest only saves time and memory.
		"offsets.topic.num.partitions=3",
		"transaction.state.log.num.partitions=3",
		"group.initial.rebalance.delay.ms=0",
		"log.cleaner.dedupe.buffer.size=8388608",
		"num.network.threads=2",
		"num.io.threads=4",
	}, a.Properties...)
}

func (c *Cluster) node(broker int) *node {
	c.t.Helper()
	if broker >= len(c.nodes) {
		c.t.Fatalf("this test has no broker %d of its own: use StartApache", broker)
	}
	return c.nodes[broker]
}

// Listener returns the bootstrap addresses of one of Apache.Listeners.
func (c *Cluster) Listener(name string) (addresses []string) {
	for _, n := range c.nodes {
		addresses = append(addresses, n.extra[name])
	}
	return addresses
}

// DataDir returns the directory in which a broker keeps its partitions.
func (c *Cluster) DataDir(broker int) string { return c.node(broker).path("data") }

// StopBroker shuts a broker down in order, so that it hands its partitions over first.
func (c *Cluster) StopBroker(broker int) { c.node(broker).end(syscall.SIGTERM) }

// KillBroker ends a broker as kill -9 does.
func (c *Cluster) KillBroker(broker int) { c.node(broker).end(syscall.SIGKILL) }

// StartBroker starts brokers again, on the same ports and data, and waits until they serve.
func (c *Cluster) StartBroker(brokers ...int) {
	c.t.Helper()
	for _, step := range []func(*node) error{(*node).launch, (*node).awaitReady} {
		for _, broker := range brokers {
			if err := step(c.node(broker)); err != nil {
				c.t.Fatal(err)
			}
		}
	}
}

// Pid returns the process id of a broker that runs.
func (c *Cluster) Pid(broker int) int { return c.node(broker).process.Process.Pid }

// AwaitKnown waits until each running broker of Apache Kafka knows of the topic. A client may ask any of them.
func (c *Cluster) AwaitKnown(topic string) {
	c.t.Helper()
	for id, n := range c.nodes {
		c.until(fmt.Sprintf("wait for broker %d to know of %s", id, topic), func() error {
			if n.process == nil {
				return nil
			}
			request := kmsg.NewPtrMetadataRequest()
			request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
			response, err := request.RequestWith(c.t.Context(), c.Client().Broker(id))
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(response.Topics[0].ErrorCode)
		})
	}
}

// AwaitInSync waits until every replica of every partition is in sync, as an operator does between restarts.
func (c *Cluster) AwaitInSync() {
	c.t.Helper()
	c.until("wait for all replicas", func() error {
		topics, err := c.Admin().ListTopicsWithInternal(c.t.Context())
		for _, topic := range topics {
			for _, p := range topic.Partitions {
				if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
					return fmt.Errorf("%s/%d has leader %d, and %v of %v in sync", p.Topic, p.Partition, p.Leader, p.ISR, p.Replicas)
				}
			}
		}
		return err
	})
}
