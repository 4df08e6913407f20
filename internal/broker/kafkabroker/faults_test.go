package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

func waiting(tenant, body string) broker.Record {
	return broker.Record{Tenant: tenant, Envelope: []byte("envelope\x00"), Body: []byte(body)}
}

func (r *rig) deferOne(b *Broker, body string) broker.Position {
	r.t.Helper()
	log, offsets, err := b.Delay().Append(r.t.Context(), 0, []broker.Record{waiting("acme", body)})
	r.must(err)
	return broker.Position{Log: log, Offset: offsets[0]}
}

func (r *rig) wantDeferred(b *Broker, at broker.Position, body string) {
	r.t.Helper()
	got, err := b.Delay().Read(r.t.Context(), 0, "acme", []int64{at.Offset})
	if err != nil || string(got[0].Body) != body {
		r.t.Fatalf("delay record %d is %q, %v; want %q", at.Offset, got, err, body)
	}
}

func TestCallsCarryOnThroughFaults(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*rig, *Broker){
		"leader move": func(r *rig, b *Broker) {
			for _, topic := range []string{r.topic, b.inbox.topic, b.delay.topic} {
				r.must(r.Fake().MoveTopicPartition(topic, 0, (r.Fake().LeaderFor(topic, 0)+1)%3))
			}
		},
		"coordinator move": func(r *rig, _ *Broker) {
			for was := r.Fake().CoordinatorFor(r.cfg.Group); r.Fake().CoordinatorFor(r.cfg.Group) == was; {
				r.Fake().RehashCoordinators()
			}
		},
		"restart": func(r *rig, _ *Broker) { r.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, kafkatest.StartFake(t), 1)
			b := r.open()
			source, inbox := brokertest.Read(t, b), brokertest.Follow(t, b, 0, broker.Position{})
			first := r.deferOne(b, "first")
			for round := range 3 {
				if round > 0 {
					fault(r, b)
				}
				text := strconv.Itoa(round)
				r.must(b.Inbox().Append(t.Context(), 0, []byte(text)))
				if got := inbox.Take(1)[0]; string(got.Record) != text {
					t.Fatalf("inbox record is %q, want %q", got.Record, text)
				}
				at := r.deferOne(b, text)
				if at != (broker.Position{Log: first.Log, Offset: int64(round + 1)}) {
					t.Fatalf("deferred at %v, after %v", at, first)
				}
				r.wantDeferred(b, at, text)
				r.publish(r.topic, 0, round, round+1)
				wantBodies(t, source, text)
				r.waitForCommit(int64(round + 1))
			}
			r.wantDeferred(b, first, "first")
			r.must(b.Check(t.Context()))
		})
	}
}

func TestProduceAppliedButTimedOutIsStoredOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 1)
	b := r.open()
	weak := r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Observe: true, Count: -1,
		When: func(req kmsg.Request) bool { return req.(*kmsg.ProduceRequest).Acks != -1 }})
	for _, topic := range []string{b.inbox.topic, b.delay.topic} {
		r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Err: kerr.RequestTimedOut})
	}
	first := r.deferOne(b, "first")
	r.must(b.Inbox().Append(t.Context(), 0, []byte("a")))
	r.must(b.Inbox().Append(t.Context(), 0, []byte("b")))
	if got := brokertest.Follow(t, b, 0, broker.Position{}).Take(2); string(got[0].Record) != "a" || string(got[1].Record) != "b" {
		t.Fatalf("inbox holds %q, %q", got[0].Record, got[1].Record)
	}
	r.wantDeferred(b, first, "first")
	at := r.deferOne(b, "second")
	if r.wantDeferred(b, at, "second"); at.Offset != 1 || weak.Hits() != 0 {
		t.Fatalf("offset %d, want 1; %d produces did not wait for all replicas", at.Offset, weak.Hits())
	}
}

func TestRecordBehindLaggingHighWatermarkIsNotGone(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 1)
	b := r.open()
	at := r.deferOne(b, "acknowledged")
	fake := r.Fake()
	lagging := fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ListOffsets}, Err: kerr.OffsetNotAvailable, Count: 3})
	fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		res := req.ResponseKind().(*kmsg.FetchResponse)
		res.Topics = []kmsg.FetchResponseTopic{{Topic: b.delay.topic, Partitions: []kmsg.FetchResponseTopicPartition{kmsg.NewFetchResponseTopicPartition()}}}
		return res, nil, true
	})
	if r.wantDeferred(b, at, "acknowledged"); lagging.Hits() != 3 {
		t.Fatalf("the leader was asked for its end %d times while it lagged, want 3", lagging.Hits())
	}
}

// Apache Kafka answers with nothing, every time, if the answer would be more than the quota allows in its window.
func TestFetchesShrinkToFitAQuota(t *testing.T) {
	t.Parallel()
	const fits = 8 << 10
	r := newRig(t, kafkatest.StartFake(t), 1)
	b := r.open()
	fake := r.Fake()
	var lifted atomic.Bool
	var largest atomic.Int32
	fake.ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		size := req.(*kmsg.FetchRequest).MaxBytes
		if lifted.Load() {
			largest.Store(max(largest.Load(), size))
		}
		if lifted.Load() || size <= fits {
			return nil, nil, false
		}
		res := req.ResponseKind().(*kmsg.FetchResponse)
		res.ThrottleMillis = 1
		return res, nil, true
	})
	source := brokertest.Read(t, b)
	r.publish(r.topic, 0, 0, 1)
	wantBodies(t, source, "0")
	r.wantDeferred(b, r.deferOne(b, "waits"), "waits")

	lifted.Store(true)
	for i := 1; i <= maxRestraint+2; i++ {
		r.publish(r.topic, 0, i, i+1)
		wantBodies(t, source, strconv.Itoa(i))
	}
	if largest.Load() != responseBytes {
		t.Errorf("without the quota, fetches grew to %d bytes, want %d", largest.Load(), responseBytes)
	}
}

func TestAnIdleSourceGoesStraightToLongPolls(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 2)
	b := r.open()
	var first atomic.Int32 // the first wait that a partition which joins would not sit out
	r.Fake().ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		if millis := req.(*kmsg.FetchRequest).MaxWaitMillis; millis > kafkawire.Millis(patientFor) {
			first.CompareAndSwap(0, millis)
		}
		return nil, nil, false
	})
	brokertest.Read(t, b)
	brokertest.Eventually(t, "polls grow longer", func() bool { return first.Load() > 0 })
	if got := first.Load(); got != kafkawire.Millis(longPoll) {
		t.Fatalf("a poll waits %d ms; want %v", got, longPoll)
	}
}

func TestInterleavedTenantsShareFetches(t *testing.T) {
	t.Parallel()
	const tenants, rounds = 1000, 4
	r := newRig(t, kafkatest.StartFake(t), 1)
	r.cfg.Compression = 0
	b := r.open()
	offsets := make([][]int64, tenants)
	for round := range rounds {
		records := make([]broker.Record, tenants)
		for i := range records {
			records[i] = waiting(strconv.Itoa(i), fmt.Sprintf("%0256d", round*tenants+i))
		}
		_, stored, err := b.Delay().Append(t.Context(), 0, records)
		r.must(err)
		for i, offset := range stored {
			offsets[i] = append(offsets[i], offset)
		}
	}
	var asked atomic.Int64
	r.Fake().ControlKey(kmsg.Fetch.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		asked.Add(int64(max(req.(*kmsg.FetchRequest).MaxBytes, mixedBatchBytes)))
		return nil, nil, false
	})
	for i := range tenants {
		got, err := b.Delay().Read(t.Context(), 0, strconv.Itoa(i), offsets[i])
		r.must(err)
		for round, record := range got {
			if string(record.Body) != fmt.Sprintf("%0256d", round*tenants+i) {
				t.Fatalf("tenant %d, round %d: %q", i, round, record.Body)
			}
		}
	}
	if bodies := int64(tenants * rounds * 256); asked.Load() < bodies || asked.Load() > 2*bodies {
		t.Fatalf("fetched up to %d bytes for %d bytes of bodies", asked.Load(), bodies)
	}
}

func TestDelayRecordIsReadableByOtherClients(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 1)
	b := r.open()
	r.deferOne(b, "hello")
	got := r.Consume(b.delay.topic, 1)[0]
	if text := fmt.Sprintf("%s %s %s", got.Key, got.Headers, got.Value); text != "acme [{Weir-Envelope ZW52ZWxvcGUA}] hello" {
		t.Fatal(text)
	}
}

func TestRecreatedLogsGetNewIdentity(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 1)
	b, other := r.open(), r.open()
	before := r.deferOne(b, "old")
	r.wantDeferred(b, before, "old")
	follow := brokertest.Follow(t, b, 0, broker.Position{})
	r.must(b.Inbox().Append(t.Context(), 0, []byte("old")))
	cursor := follow.Take(1)[0].At

	r.must(errors.Join(r.Fake().DeleteTopic(b.inbox.topic), r.Fake().DeleteTopic(b.delay.topic)))
	r.must(other.Check(t.Context()))
	if err := follow.Wait(); err == nil {
		t.Fatal("Follow carried on in another log")
	}
	after := r.deferOne(b, "new")
	r.must(b.Delay().Trim(t.Context(), 0, "", broker.Position{Log: before.Log, Offset: after.Offset + 1}))
	if r.wantDeferred(b, after, "new"); after.Log == before.Log {
		t.Fatalf("the delay log is still %d", after.Log)
	}
	r.must(b.Inbox().Append(t.Context(), 0, []byte("new")))
	cursor.Offset++
	if got := brokertest.Follow(t, b, 0, cursor).Take(1)[0]; string(got.Record) != "new" || got.At.Log == cursor.Log {
		t.Fatalf("got %q at %v, following from %v", got.Record, got.At, cursor)
	}
}

func TestCheckReportsPartitionThatCannotBeRead(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 2)
	b := r.open()
	fault := r.Fake().Fault(kfake.Fault{
		Keys: []kmsg.Key{kmsg.Fetch}, Topic: r.topic, Partitions: []int32{0}, Err: kerr.KafkaStorageError, Count: -1,
	})
	feed := brokertest.Read(t, b)
	r.publish(r.topic, 0, 0, 1)
	r.publish(r.topic, 1, 1, 2)
	wantBodies(t, feed, "1")
	brokertest.Eventually(t, "the stall is reported", func() bool { return b.stalls.report() != nil })
	if err := b.Check(t.Context()); err == nil || !strings.Contains(err.Error(), r.topic+"/0") {
		t.Fatalf("Check: %v", err)
	}
	fault.Remove()
	wantBodies(t, feed, "0")
	r.must(b.Check(t.Context()))
}

func TestOutageIsNoSetupError(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 1)
	b := r.open()
	r.Stop()
	if err := b.Check(t.Context()); err == nil || kafkawire.IsSetup(err) {
		t.Fatalf("Check without brokers: %v", err)
	}
	r.Restart()
	r.must(b.Check(t.Context()))

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := b.Inbox().Append(ended, 0, []byte("late")); !errors.Is(err, context.Canceled) {
		t.Fatalf("Append after cancellation: %v", err)
	}
	if n, _, err := b.Inbox().Unread(t.Context(), 0, broker.Position{}); n != 0 || err != nil {
		t.Fatalf("the inbox holds %d records, %v", n, err)
	}
}

func TestOwnTopicsAreCompressed(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.Start(t), 1)
	b, body := r.open(), strings.Repeat("weir", 1000)
	r.must(b.Inbox().Append(t.Context(), 0, []byte(body)))
	at := r.deferOne(b, body)
	for _, topic := range []string{b.inbox.topic, b.delay.topic} {
		if got := r.Consume(topic, 1)[0]; string(got.Value) != body || got.Attrs.CompressionType() != 4 {
			t.Errorf("%s has %d bytes in compression %d, want zstd", topic, len(got.Value), got.Attrs.CompressionType())
		}
	}
	r.wantDeferred(b, at, body)
	if kept, ok := b.delay.cache.get(0, at.Log, at.Offset); !ok || kept.compressed() {
		t.Errorf("the next reader of the batch has to fetch (%v) or decompress it again", !ok)
	}
}

func TestAFailingAppendCostsNoSeat(t *testing.T) {
	t.Parallel()
	r := newRig(t, kafkatest.StartFake(t), 1)
	b := r.open()
	fault := r.Fake().Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: b.inbox.topic, Err: kerr.UnknownServerError, Count: 2})
	feed := brokertest.ReadThen(t, b, func(ctx context.Context) error { return b.Inbox().Append(ctx, 0, []byte("packed")) })
	r.publish(r.topic, 0, 0, 1)
	wantBodies(t, feed, "0", "0", "0")
	r.waitForCommit(1)
	if joins := strings.Count(r.logs.String(), "joined the consumer group"); joins != 1 || fault.Hits() != 2 {
		t.Errorf("joined %d times over %d failed appends", joins, fault.Hits())
	}
}
