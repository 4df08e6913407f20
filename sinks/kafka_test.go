package sinks

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

const kafkaPartitions = 8

type kafkaRig struct {
	*kafkatest.Cluster
	t      testing.TB
	topic  string
	client *kafka.Client
	dials  atomic.Int32
	sink   BatchSink
}

// startKafka is on kfake, through kafka-go's own Transport, as a program that calls NewKafka has it.
func startKafka(t testing.TB, topics ...string) *kafkaRig {
	r := &kafkaRig{t: t, topic: "out", Cluster: kafkatest.StartFake(t, kfake.NumBrokers(1), kfake.SeedTopics(kafkaPartitions, append(topics, "out")...))}
	transport := &kafka.Transport{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		r.dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	t.Cleanup(transport.CloseIdleConnections)
	r.client = &kafka.Client{Addr: kafka.TCP(r.Brokers()...), Transport: transport}
	r.sink = must(NewKafka(r.client, r.topic))
	return r
}

// startApacheKafka is through the client that a worker has.
func startApacheKafka(t testing.TB, configs ...string) *kafkaRig {
	r := &kafkaRig{t: t, Cluster: kafkatest.Start(t)}
	r.topic = r.Topic(kafkaPartitions, configs...)
	cluster := must(kafkawire.New(kafkawire.Config{Brokers: r.Brokers()}, nil))
	t.Cleanup(cluster.Close)
	r.client = cluster.Client()
	r.sink = must(NewKafka(r.client, r.topic))
	return r
}

// stored reads a topic with another client library.
func (r *kafkaRig) stored(topic string) []*kgo.Record {
	total := 0
	must(r.Admin().ListEndOffsets(r.t.Context(), topic)).Each(func(o kadm.ListedOffset) { total += int(o.Offset) })
	return r.Consume(topic, total)
}

func kafkaFixture(t testing.TB) fixture {
	r := startKafka(t)
	return fixture{
		sink: r.sink, takeDown: r.Stop,
		poison: func(m *Message) { m.Body = noise(2 << 20) },
		arrivals: func() (all []arrival) {
			for _, record := range r.stored("out") {
				h := map[string]string{}
				for _, header := range record.Headers {
					h[header.Key] = string(header.Value)
				}
				all = append(all, arrival{must(url.PathUnescape(h["Weir-Tenant"])), h["Idempotency-Key"], h["Traceparent"], record.Value})
			}
			return all
		},
	}
}

// noise does not compress.
func noise(n int) []byte {
	data := make([]byte, n)
	must(rand.NewChaCha8([32]byte{}).Read(data))
	return data
}

func javaPartition(key []byte) int32 {
	return int32(kgo.StickyKeyPartitioner(nil).ForTopic("out").Partition(&kgo.Record{Key: key}, kafkaPartitions))
}

func TestKafkaKeepsKeysHeadersAndNulls(t *testing.T) {
	r := startKafka(t)
	r.Fake().ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if acks := req.(*kmsg.ProduceRequest).Acks; acks != -1 {
			t.Errorf("acks is %d, want all", acks)
		}
		return nil, nil, false
	})
	sent := map[string]Message{}
	for i, m := range numbered("acme", 20) {
		m.Key, m.Headers = []byte(m.ID), []Header{{Name: "h", Value: nil}, {Name: "h", Value: []byte{}}, {Name: "Weir-Tenant", Value: []byte("evil")}}
		m.Class = "ad 1"
		switch i {
		case 0:
			m.Key, m.Body = nil, []byte{}
		case 1:
			m.Key, m.Body = []byte{}, nil
		}
		mustDeliver(t, r.sink, m)
		sent[m.IdempotencyKey] = m
	}
	stored := r.stored("out")
	if len(stored) != len(sent) {
		t.Fatalf("%d records, want %d", len(stored), len(sent))
	}
	for _, got := range stored {
		m := sent[string(got.Headers[len(got.Headers)-1].Value)]
		partition := javaPartition([]byte(m.Tenant))
		if m.Key != nil {
			partition = javaPartition(m.Key)
		}
		headers := []kgo.RecordHeader{
			{Key: "h"}, {Key: "h", Value: []byte{}}, {Key: "Weir-Original-Weir-Tenant", Value: []byte("evil")},
			{Key: "Weir-Class", Value: []byte("ad%201")}, {Key: "Weir-Tenant", Value: []byte("acme")}, {Key: "Idempotency-Key", Value: []byte(m.IdempotencyKey)},
		}
		diff := cmp.Diff(m.Key, got.Key) + cmp.Diff(m.Body, got.Value) + cmp.Diff(headers, got.Headers) + cmp.Diff(partition, got.Partition)
		if diff != "" {
			t.Errorf("%s: %s", m.ID, diff)
		}
	}
}

func TestKafkaOutcomes(t *testing.T) {
	for code, want := range map[*kerr.Error]string{
		kerr.NotEnoughReplicas: "busy", kerr.NotLeaderForPartition: "busy", kerr.TopicAuthorizationFailed: "busy",
		kerr.InvalidRecord: "rejected", kerr.CorruptMessage: "attempt",
	} {
		t.Run(code.Message, func(t *testing.T) {
			t.Parallel()
			r := startKafka(t)
			batch := numbered("acme", 5)
			batch[2].Key = []byte("elsewhere")
			fault := r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{javaPartition(batch[2].Key)}, Err: code, Count: -1})
			n, err := r.sink.SendBatch(t.Context(), batch)
			if wantOutcome(t, err, want); n != 2 {
				t.Fatalf("delivered %d, want 2", n)
			}
			fault.Remove()
			mustDeliver(t, r.sink, batch[2:]...)
			r.wantOnceInOrder(batch)
		})
	}
}

// wantOnceInOrder checks that each partition holds exactly its part of the messages.
func (r *kafkaRig) wantOnceInOrder(messages []Message) {
	r.t.Helper()
	want, got := map[int32][]string{}, map[int32][]string{}
	for _, m := range messages {
		if m.Key == nil {
			m.Key = []byte(m.Tenant)
		}
		want[javaPartition(m.Key)] = append(want[javaPartition(m.Key)], string(m.Body))
	}
	for _, record := range r.stored(r.topic) {
		got[record.Partition] = append(got[record.Partition], string(record.Value))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Error(diff)
	}
}

// holdBack keeps one produce request from the broker until it is let go, and never answers it.
type holdBack struct {
	kafka.RoundTripper
	held     atomic.Bool
	caught   chan struct{}
	late     func()
	produces atomic.Int32
}

func (h *holdBack) RoundTrip(ctx context.Context, addr net.Addr, req kafka.Request) (kafka.Response, error) {
	if req.ApiKey() != protocol.Produce {
		return h.RoundTripper.RoundTrip(ctx, addr, req)
	}
	if h.produces.Add(1); h.caught == nil || h.held.Swap(true) {
		return h.RoundTripper.RoundTrip(ctx, addr, req)
	}
	h.late = func() { must(h.RoundTripper.RoundTrip(context.WithoutCancel(ctx), addr, req)) }
	close(h.caught)
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestKafkaStoresALateProduceOnce(t *testing.T) {
	for _, lands := range []string{"before the retry", "after another tenant", "after later messages"} {
		t.Run(lands, func(t *testing.T) {
			t.Parallel()
			r := startApacheKafka(t)
			h := &holdBack{RoundTripper: r.client.Transport, caught: make(chan struct{})}
			r.client.Transport = h
			landsIf := func(when string) {
				if when == lands {
					h.late()
				}
			}
			batch, other := numbered("acme", 10), numbered("other", 1)
			other[0].Key, other[0].Body = []byte("acme"), []byte("other")
			ctx, cancel := context.WithCancel(t.Context())
			go func() { <-h.caught; cancel() }()
			n, err := r.sink.SendBatch(ctx, batch[:3])
			if wantOutcome(t, err, "attempt"); n != 0 {
				t.Fatalf("delivered %d with no answer", n)
			}
			landsIf("before the retry")
			mustDeliver(t, r.sink, other...)
			landsIf("after another tenant")
			for _, m := range batch { // as a lane that probes
				mustDeliver(t, r.sink, m)
			}
			landsIf("after later messages")
			at := 0
			if lands == "before the retry" {
				at = 3
			}
			r.wantOnceInOrder(slices.Insert(batch, at, other...))
		})
	}
}

func TestKafkaBatchesDifferentKeys(t *testing.T) {
	t.Parallel()
	r := startApacheKafka(t)
	h := &holdBack{RoundTripper: r.client.Transport}
	r.client.Transport = h
	batch := numbered("acme", 400)
	for i := range batch {
		batch[i].Key = []byte(batch[i].ID)
	}
	mustDeliver(t, r.sink, batch[:200]...) // a new topic's leaders may need a second try
	h.produces.Store(0)
	mustDeliver(t, r.sink, batch[200:]...)
	if r.wantOnceInOrder(batch); h.produces.Load() != kafkaPartitions {
		t.Errorf("%d requests for %d partitions", h.produces.Load(), kafkaPartitions)
	}
}

func TestKafkaKeepsTimesAndCompresses(t *testing.T) {
	t.Parallel()
	r := startApacheKafka(t)
	batch, start := numbered("acme", 3), time.Now().Truncate(time.Millisecond)
	old := start.Add(-6 * time.Hour)
	batch[0].Published, batch[2].Published = old, old
	batch[1].Published = start.Add(48 * time.Hour) // Kafka 4 refuses what is over an hour ahead
	batch[2].Body = make([]byte, 1_700_000)
	mustDeliver(t, r.sink, batch...)
	r.wantOnceInOrder(batch)
	got := r.stored(r.topic)
	if !got[0].Timestamp.Equal(old) || !got[2].Timestamp.Equal(old) || got[1].Timestamp.Before(start) || got[1].Timestamp.After(time.Now()) {
		t.Errorf("the times are %v, %v and %v", got[0].Timestamp, got[1].Timestamp, got[2].Timestamp)
	}
	if got[2].Attrs.CompressionType() != 4 || got[2].ProducerID < 0 {
		t.Errorf("compression %d and producer %d, want zstd and an id", got[2].Attrs.CompressionType(), got[2].ProducerID)
	}
}

// Kafka would take the second message for a repeat of the first, if it came with the same sequence number.
func TestKafkaReusesNoSequenceAfterALostAnswer(t *testing.T) {
	r := startKafka(t)
	var produces atomic.Int32
	r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.RequestTimedOut}) // kfake stores it all the same
	r.Fake().ControlKey(kmsg.Produce.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if produces.Add(1) != 2 {
			return nil, nil, false
		}
		res := req.ResponseKind().(*kmsg.ProduceResponse)
		res.Topics = []kmsg.ProduceResponseTopic{{Topic: r.topic, Partitions: []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.InvalidRecord.Code}}}}
		return res, nil, true
	})
	batch := numbered("acme", 2)
	wantOutcome(t, r.sink.Send(t.Context(), batch[0]), "rejected")
	mustDeliver(t, r.sink, batch[1])
	r.wantOnceInOrder(batch)
}

func TestKafkaDoesWithoutWhatAClusterRefuses(t *testing.T) {
	r := startKafka(t)
	r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ClusterAuthorizationFailed, Count: -1})
	r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.UnsupportedCompressionType})
	batch := numbered("acme", 50)
	mustDeliver(t, r.sink, batch...)
	r.wantOnceInOrder(batch)
	if got := r.stored(r.topic)[0]; got.Attrs.CompressionType() != 0 || got.ProducerID != -1 {
		t.Errorf("compression %d and producer %d, want neither", got.Attrs.CompressionType(), got.ProducerID)
	}
}

func TestKafkaDeliversAMessageThatOnlyJustFits(t *testing.T) {
	r := startKafka(t)
	m := one()
	m.Headers, m.Body = nil, noise(1048588-80) // the default maximum, less the framing
	mustDeliver(t, r.sink, m)
	if stored := r.stored("out"); len(stored) != 1 || len(stored[0].Value) != len(m.Body) || len(stored[0].Headers) != 0 {
		t.Errorf("%d records, want one without headers", len(stored))
	}
}

func TestKafkaBoundsItsConnections(t *testing.T) {
	r := startKafka(t)
	var callers sync.WaitGroup
	for i := range 500 {
		callers.Go(func() {
			if err := r.sink.Send(t.Context(), numbered(fmt.Sprint(i), 1)[0]); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	// kafka-go answers a request before it frees the connection, so it can open a few more.
	if dials, stored := r.dials.Load(), len(r.stored("out")); dials > 16 || stored != 500 {
		t.Errorf("%d connections and %d records for 500 callers", dials, stored)
	}
}

func TestKafkaTopics(t *testing.T) {
	topics := map[string]string{"Acme-1": "t.Acme-1", "a.b": "t.a_2Eb", "a_2Eb": "t.a_5F2Eb", "é": "t._C3_A9"}
	r := startKafka(t, "t.Acme-1", "t.a_2Eb", "t.a_5F2Eb", "t._C3_A9")
	sink := must(NewKafka(r.client, "t.{tenant}"))
	for tenant, topic := range topics {
		mustDeliver(t, sink, numbered(tenant, 1)...)
		if got := len(r.stored(topic)); got != 1 {
			t.Errorf("%s has %d records, want 1", topic, got)
		}
	}
	err := sink.Send(t.Context(), one())
	wantOutcome(t, err, "busy")
	if !strings.Contains(err.Error(), "t.acme") || !strings.Contains(err.Error(), "Unknown Topic") {
		t.Errorf("the error does not name the missing topic: %v", err)
	}
	wantOutcome(t, sink.Send(t.Context(), numbered(strings.Repeat("é", 100), 1)[0]), "rejected")
	for _, bad := range []string{"", ".", "..", "a b", "t.{team}", strings.Repeat("x", 250)} {
		if _, err := NewKafka(r.client, bad); err == nil {
			t.Errorf("topic %.20q was accepted", bad)
		}
	}
}
