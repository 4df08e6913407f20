package sinks

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const kafkaPartitions = 8

type kafkaRig struct {
	t       testing.TB
	cluster *kfake.Cluster
	stop    func()
	client  *kafka.Client
	dials   atomic.Int32
	sink    *kafkaSink
}

func startKafka(t testing.TB, topics ...string) *kafkaRig {
	r := &kafkaRig{t: t, cluster: must(kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(kafkaPartitions, append(topics, "out")...)))}
	r.stop = sync.OnceFunc(r.cluster.Close)
	t.Cleanup(r.stop)
	transport := &kafka.Transport{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		r.dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	t.Cleanup(transport.CloseIdleConnections)
	r.client = &kafka.Client{Addr: kafka.TCP(r.cluster.ListenAddrs()...), Transport: transport}
	r.sink = must(NewKafka(r.client, "out")).(*kafkaSink)
	return r
}

// stored reads a topic with another client library.
func (r *kafkaRig) stored(topic string) (all []*kgo.Record) {
	reader := must(kgo.NewClient(kgo.SeedBrokers(r.cluster.ListenAddrs()...), kgo.ConsumeTopics(topic)))
	defer reader.Close()
	total := 0
	must(kadm.NewClient(reader).ListEndOffsets(r.t.Context(), topic)).Each(func(o kadm.ListedOffset) { total += int(o.Offset) })
	for len(all) < total {
		fetches := reader.PollFetches(r.t.Context())
		if err := fetches.Err(); err != nil {
			r.t.Fatal(err)
		}
		all = append(all, fetches.Records()...)
	}
	return all
}

func kafkaFixture(t testing.TB) fixture {
	r := startKafka(t)
	return fixture{
		sink: r.sink, takeDown: r.stop,
		poison: func(m *Message) { m.Body = make([]byte, 2<<20) },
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

func javaPartition(key []byte) int32 {
	return int32(kgo.StickyKeyPartitioner(nil).ForTopic("out").Partition(&kgo.Record{Key: key}, kafkaPartitions))
}

func TestKafkaKeepsKeysHeadersAndNulls(t *testing.T) {
	r := startKafka(t)
	r.cluster.ControlKey(int16(kmsg.Produce), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if acks := req.(*kmsg.ProduceRequest).Acks; acks != -1 {
			t.Errorf("acks is %d, want all", acks)
		}
		return nil, nil, false
	})
	sent := map[string]Message{}
	for i, m := range numbered("acme", 20) {
		m.Key, m.Headers = []byte(m.ID), []Header{{Name: "h", Value: nil}, {Name: "h", Value: []byte{}}, {Name: "Weir-Tenant", Value: []byte("evil")}}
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
			{Key: "Weir-Tenant", Value: []byte("acme")}, {Key: "Idempotency-Key", Value: []byte(m.IdempotencyKey)},
		}
		diff := cmp.Diff(m.Key, got.Key) + cmp.Diff(m.Body, got.Value) + cmp.Diff(headers, got.Headers) + cmp.Diff(partition, got.Partition)
		if diff != "" {
			t.Errorf("%s: %s", m.ID, diff)
		}
	}
}

func TestKafkaStopsAtAFailedPartition(t *testing.T) {
	for code, want := range map[*kerr.Error]string{
		kerr.NotEnoughReplicas: "busy", kerr.NotLeaderForPartition: "busy", kerr.TopicAuthorizationFailed: "busy",
		kerr.InvalidRecord: "rejected", kerr.CorruptMessage: "attempt",
	} {
		r := startKafka(t)
		batch := numbered("acme", 5)
		batch[2].Key = []byte("elsewhere")
		failing := javaPartition(batch[2].Key)
		r.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Partitions: []int32{failing}, Err: code})
		n, err := r.sink.SendBatch(t.Context(), batch)
		wantOutcome(t, err, want)
		if stored := len(r.stored("out")); n != 2 || stored != 2 {
			t.Errorf("%s: delivered %d and stored %d, want 2", code.Message, n, stored)
		}
	}
}

func TestKafkaDeliversAMessageThatOnlyJustFits(t *testing.T) {
	r := startKafka(t)
	m := one()
	m.Headers, m.Body = nil, make([]byte, 1048588-80) // the default maximum, less the framing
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
	if dials, stored := r.dials.Load(), len(r.stored("out")); dials > 4*kafkaWritesPerBroker || stored != 500 {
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
