package bench

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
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
	// filler is the cheapest producer, for a source that nobody else publishes to meanwhile.
	filler() producer
	// appended returns how many records the log was ever given. A record of the delay log may hold many messages.
	appended(log) int
	// diskBytes returns the size of the files that hold the log's records.
	diskBytes(log) int64
	// read visits what a target holds.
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
	dir   string
	actor actor
	js    jetstream.JetStream
}

// brokers gives each run a broker.
type brokers func(*testing.B) broker

func onNATS(b *testing.B) broker { return startNATS(b) }

func startNATS(b *testing.B) *natsBroker {
	n := &natsBroker{b: b, dir: b.TempDir()}
	n.actor = startActor(b, "nats-server", n.dir)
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

// filler asks for one reply in each thousand publishes, which bounds what the server has queued. It would not hear of a
// refusal of the others, so it counts what the source gained.
func (n *natsBroker) filler() producer {
	const replyEvery, repliesAhead = 1000, 8
	js, want := n.connect(jetstream.WithPublishAsyncMaxPending(repliesAhead)), n.appended(sourceLog)
	m := nats.NewMsg(string(sourceLog))
	return producer{
		publish: func(tenant string, body []byte) error {
			if want++; want%replyEvery != 0 {
				m.Header[rig.TenantHeader], m.Data = append(m.Header[rig.TenantHeader][:0], tenant), body
				return js.Conn().PublishMsg(m)
			}
			answered := &nats.Msg{Subject: m.Subject, Header: nats.Header{rig.TenantHeader: {tenant}}, Data: body}
			_, err := js.PublishMsgAsync(answered, jetstream.WithStallWait(rig.Patience()))
			return err
		},
		flush: func() error {
			rig.Await(n.b, "the source to fill", func() error {
				has := n.appended(sourceLog)
				return rig.Want(has == want, "it has %d of %d messages", has, want)
			})
			return nil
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

func (n *natsBroker) stream(l log) jetstream.Stream {
	if l == delayLog {
		l = rig.DelayStream
	}
	stream, err := n.js.Stream(n.b.Context(), string(l))
	rig.Must(n.b, err)
	return stream
}

func (n *natsBroker) appended(l log) int { return int(n.stream(l).CachedInfo().State.LastSeq) }

func (n *natsBroker) diskBytes(l log) int64 {
	return fileBytes(n.b, filepath.Join(n.dir, "jetstream", "*", "streams", n.stream(l).CachedInfo().Config.Name, "msgs", "*.blk"))
}

func fileBytes(b *testing.B, pattern string) (sum int64) {
	paths, err := filepath.Glob(pattern)
	rig.Must(b, rig.Want(len(paths) > 0, "no file matches %s (%v)", pattern, err))
	for _, path := range paths {
		info, err := os.Stat(path)
		rig.Must(b, err)
		sum += info.Size()
	}
	return sum
}

func (n *natsBroker) read(l log, visit func([]byte, time.Time)) {
	stream := n.stream(l)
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
	pid    int
	dir    string
	topics map[log]string
	// plain turns Weir's compression off.
	plain bool
}

// onKafka starts one broker for all of a benchmark's runs, and gives each its own topics.
func onKafka(b *testing.B) brokers {
	shared := kafkatest.StartApache(b, kafkatest.Apache{FullSpeed: true})
	start := func(b *testing.B) broker {
		const stamped = "message.timestamp.type=LogAppendTime"
		cluster := shared.For(b)
		source := rig.NewKafka(b, cluster, rig.KafkaKeyed)
		return &kafkaBroker{b, source, shared.Pid(0), shared.DataDir(0), map[log]string{
			sourceLog: source.Topic, delayLog: source.DelayTopic,
			targetLog: cluster.Topic(rig.Partitions, stamped), baselineLog: cluster.Topic(rig.Partitions, stamped),
		}, false}
	}
	// Java compiles as it runs. A cold broker would slow the first baseline, and so flatter Weir.
	b.Run("warm-up", func(b *testing.B) { prefill(b, start(b), 1000, scaled(b, 500_000)) })
	return start
}

// uncompressed has Weir write to Kafka as the bare copy does.
func uncompressed(start brokers) brokers {
	return func(b *testing.B) broker {
		k := start(b).(*kafkaBroker)
		k.plain = true
		return k
	}
}

func (k *kafkaBroker) label() string {
	if k.plain {
		return ", on Apache Kafka without compression"
	}
	return ", on Apache Kafka"
}

func (k *kafkaBroker) server() process { return process{"Kafka", k.pid} }

func (k *kafkaBroker) env() []string {
	env := append(k.source.Env(), "WEIR_SINK=kafka:"+k.topics[targetLog])
	if k.plain {
		env = append(env, "WEIR_KAFKA_COMPRESSION=none")
	}
	return env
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

func (k *kafkaBroker) filler() producer { return k.producer() }

func (k *kafkaBroker) appended(l log) int { return rig.EndOffsets(k.b, k.source.Cluster, k.topics[l]) }

func (k *kafkaBroker) diskBytes(l log) int64 {
	return fileBytes(k.b, filepath.Join(k.dir, k.topics[l]+"-*", "*.log"))
}

func (k *kafkaBroker) read(l log, visit func([]byte, time.Time)) {
	client := k.source.Cluster.NewClient(kgo.ConsumeTopics(k.topics[l]))
	defer client.Close()
	for left := k.appended(l); left > 0; {
		ctx, cancel := context.WithTimeout(k.b.Context(), rig.Patience())
		fetches := client.PollFetches(ctx)
		cancel()
		rig.Must(k.b, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { visit(r.Value, r.Timestamp) })
		left -= fetches.NumRecords()
	}
}

func (k *kafkaBroker) startBaseline(role string, n int) actor {
	return startActor(k.b, "kafka-"+role, strings.Join(k.source.Cluster.Brokers(), ","), k.topics[sourceLog], k.topics[baselineLog], strconv.Itoa(n))
}
