package bench

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

// log is a stream or a topic.
type log string

const (
	sourceLog   log = "source"
	targetLog   log = "target"   // Weir's sink
	baselineLog log = "baseline" // a baseline's sink
	delayLog    log = "delay"
)

// broker is a server in another process, with an empty source and empty targets.
type broker interface {
	// label tells a row's reader which broker it is, unless that is plain NATS.
	label() string
	server() process
	env() []string
	producer() producer
	// appended returns how many records the log was ever given: 0 if it does not exist yet.
	appended(log) int
	// read visits what the log holds. Only NATS knows when it was stored.
	read(l log, visit func(body []byte, stored time.Time))
	// startBaseline starts the "copy" of n messages, or the "throttle" at n a second, into baselineLog.
	startBaseline(role string, n int) actor
}

// producer publishes asynchronously to the source, for one goroutine.
type producer struct {
	publish func(tenant string, body []byte) error
	flush   func() error
}

type natsBroker struct {
	b     *testing.B
	actor actor
	js    jetstream.JetStream
}

func startNATS(b *testing.B) broker {
	n := &natsBroker{b: b, actor: startActor(b, "nats-server", b.TempDir())}
	n.js = n.connect()
	for _, l := range []log{sourceLog, targetLog, baselineLog} {
		_, err := n.js.CreateStream(b.Context(), jetstream.StreamConfig{
			Name: string(l), Storage: jetstream.FileStorage,
		})
		rig.Must(b, err)
	}
	return n
}

func (n *natsBroker) connect(options ...jetstream.JetStreamOpt) jetstream.JetStream {
	conn, err := nats.Connect(n.actor.address, nats.Timeout(rig.Patience()))
	rig.Must(n.b, err)
	n.b.Cleanup(conn.Close)
	js, err := jetstream.New(conn, append(options, jetstream.WithDefaultTimeout(rig.Patience()))...)
	rig.Must(n.b, err)
	return js
}

func (n *natsBroker) label() string { return "" }

func (n *natsBroker) server() process { return process{"nats-server", n.actor.pid} }

func (n *natsBroker) env() []string {
	return []string{"WEIR_NATS_URL=" + n.actor.address, "WEIR_NATS_STREAM=" + string(sourceLog), "WEIR_SINK=nats:" + string(targetLog)}
}

func (n *natsBroker) producer() producer {
	failed := make(chan error, 1)
	js := n.connect(jetstream.WithPublishAsyncMaxPending(4096),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *nats.Msg, err error) { offer(failed, err) }))
	return producer{
		publish: func(tenant string, body []byte) error {
			m := &nats.Msg{Subject: string(sourceLog), Header: nats.Header{rig.TenantHeader: {tenant}}, Data: body}
			_, err := js.PublishMsgAsync(m, jetstream.WithStallWait(rig.Patience()))
			return err
		},
		flush: func() error {
			select {
			case <-js.PublishAsyncComplete():
				offer(failed, nil)
				return <-failed
			case <-time.After(rig.Patience()):
				return errors.New("the source did not acknowledge every publish")
			}
		},
	}
}

// offer keeps the first error.
func offer(first chan<- error, err error) {
	select {
	case first <- err:
	default:
	}
}

func (n *natsBroker) stream(l log) (jetstream.Stream, error) {
	if l == delayLog {
		l = rig.DelayStream
	}
	return n.js.Stream(n.b.Context(), string(l))
}

func (n *natsBroker) appended(l log) int {
	stream, err := n.stream(l)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 0
	}
	rig.Must(n.b, err)
	return int(stream.CachedInfo().State.LastSeq)
}

func (n *natsBroker) read(l log, visit func([]byte, time.Time)) {
	stream, err := n.stream(l)
	rig.Must(n.b, err)
	consumer, err := stream.CreateConsumer(n.b.Context(), jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true})
	rig.Must(n.b, err)
	messages, err := consumer.Messages(jetstream.PullMaxMessages(8192))
	rig.Must(n.b, err)
	defer messages.Stop()
	for range stream.CachedInfo().State.Msgs {
		m, err := messages.Next(jetstream.NextMaxWait(rig.Patience()))
		if err != nil {
			n.b.Fatalf("read %s: %v", l, err)
		}
		meta, err := m.Metadata()
		if err != nil {
			n.b.Fatalf("read %s: %v", l, err)
		}
		visit(m.Data(), meta.Timestamp)
	}
}

func (n *natsBroker) startBaseline(role string, count int) actor {
	return startActor(n.b, "nats-"+role, n.actor.address, string(sourceLog), string(baselineLog), strconv.Itoa(count))
}

// kafkaBroker is one broker of Apache Kafka, with its topics keyed by tenant.
type kafkaBroker struct {
	b      *testing.B
	source *rig.KafkaBroker
	topics map[log]string
}

func startKafka(b *testing.B) broker {
	cluster := kafkatest.StartApache(b, kafkatest.Apache{FullSpeed: true})
	source := rig.NewKafka(b, cluster, rig.KafkaKeyed)
	return &kafkaBroker{b, source, map[log]string{
		sourceLog: source.Topic, delayLog: source.DelayTopic,
		targetLog: cluster.Topic(rig.Partitions), baselineLog: cluster.Topic(rig.Partitions),
	}}
}

func (k *kafkaBroker) label() string { return ", on Apache Kafka" }

func (k *kafkaBroker) server() process { return process{"Kafka", k.source.Cluster.Pid(0)} }

func (k *kafkaBroker) env() []string {
	return append(k.source.Env(), "WEIR_SINK=kafka:"+k.topics[targetLog])
}

func (k *kafkaBroker) producer() producer {
	// Without compression, as is Kafka's default.
	client := k.source.Cluster.NewClient(kgo.DefaultProduceTopic(k.topics[sourceLog]), kgo.ProducerBatchCompression(kgo.NoCompression()))
	var first kgo.FirstErrPromise
	return producer{
		publish: func(tenant string, body []byte) error {
			client.Produce(k.b.Context(), &kgo.Record{Key: []byte(tenant), Value: body}, first.Promise())
			return nil
		},
		flush: first.Err,
	}
}

func (k *kafkaBroker) sum(offsets kadm.ListedOffsets, err error) (n int) {
	// A topic that the worker has only just created has no leaders yet.
	if err = errors.Join(err, offsets.Error()); errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.LeaderNotAvailable) {
		return 0
	}
	rig.Must(k.b, err)
	offsets.Each(func(o kadm.ListedOffset) { n += int(o.Offset) })
	return n
}

func (k *kafkaBroker) appended(l log) int {
	return k.sum(k.source.Cluster.Admin().ListEndOffsets(k.b.Context(), k.topics[l]))
}

func (k *kafkaBroker) read(l log, visit func([]byte, time.Time)) {
	client := k.source.Cluster.NewClient(kgo.ConsumeTopics(k.topics[l]))
	defer client.Close()
	for left := k.appended(l) - k.sum(k.source.Cluster.Admin().ListStartOffsets(k.b.Context(), k.topics[l])); left > 0; {
		ctx, cancel := context.WithTimeout(k.b.Context(), rig.Patience())
		fetches := client.PollFetches(ctx)
		cancel()
		rig.Must(k.b, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { visit(r.Value, time.Time{}) })
		left -= fetches.NumRecords()
	}
}

func (k *kafkaBroker) startBaseline(role string, n int) actor {
	return startActor(k.b, "kafka-"+role, strings.Join(k.source.Cluster.Brokers(), ","), k.topics[sourceLog], k.topics[baselineLog], strconv.Itoa(n))
}
