package kafkawire

import (
	"bytes"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weir/weir/internal/testkit/kafkatest"
)

func open(t *testing.T, brokers ...string) *Cluster {
	c, err := New(Config{Brokers: brokers}, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestASilentBrokerIsPassedOverAndThenAvoided(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts, and nobody answers
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	c := open(t, append(kafkatest.StartFake(t, kfake.SeedTopics(2, "t")).Brokers(), silent.Addr().String())...)
	c.favour(silent.Addr().String())
	if found, err := c.Describe(t.Context(), 0, "t"); err != nil || len(found["t"].Leaders) != 2 {
		t.Fatalf("found %+v, %v", found, err)
	}
	if list := c.candidates(); len(list) != 4 || list[3] != silent.Addr().String() {
		t.Errorf("the candidates are %q, want %s last", list, silent.Addr())
	}
}

func TestARequestThatTheBrokerLacksKeepsTheConnection(t *testing.T) {
	t.Parallel()
	fake := kafkatest.StartFake(t, kfake.NumBrokers(1), kfake.MaxVersions(kversion.V2_8_0()))
	var greetings atomic.Int32
	fake.Fake().ControlKey(kmsg.ApiVersions.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		greetings.Add(1)
		return nil, nil, false
	})
	c := open(t, fake.Brokers()...)
	for range 3 {
		if err := c.Offers(t.Context(), kmsg.ConsumerGroupDescribe); !errors.Is(err, ErrUnsupported) {
			t.Fatal(err)
		}
	}
	if greetings.Load() != 1 {
		t.Errorf("%d connections, want 1", greetings.Load())
	}
}

func TestEveryCompressionIsReadByKafka(t *testing.T) {
	t.Parallel()
	cluster := kafkatest.Start(t)
	topic, c := cluster.Topic(1), open(t, cluster.Brokers()...)
	record := Record{Value: bytes.Repeat([]byte("weir"), 50_000), Time: time.Now().Add(-time.Hour).Truncate(time.Millisecond)}
	for compression := range kafka.Zstd + 1 {
		offset, err := NewProducer(c.Client(), compression, 0).Append(t.Context(), Partition{topic, 0}, []Record{record}, 1)
		if err != nil || offset != int64(compression) {
			t.Fatalf("%s: offset %d, %v", compression, offset, err)
		}
	}
	for i, got := range cluster.Consume(topic, 5) {
		if int(got.Attrs.CompressionType()) != i || !bytes.Equal(got.Value, record.Value) || !got.Timestamp.Equal(record.Time) {
			t.Errorf("record %d has %d bytes of %v in compression %d", i, len(got.Value), got.Timestamp, got.Attrs.CompressionType())
		}
	}
}

func FuzzReadResponse(f *testing.F) {
	f.Add([]byte{0, 0, 0, 6, 0, 0, 0, 0, 0, 7}, true)
	f.Fuzz(func(t *testing.T, data []byte, flexible bool) {
		if body, err := readResponse(bytes.NewReader(data), flexible); err == nil && !bytes.Contains(data, body) {
			t.Fatalf("read %q from %q", body, data)
		}
	})
}
