package kafkatest

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

func TestRestartKeepsPortsAndData(t *testing.T) {
	c := StartFake(t)
	topic := c.Topic(1)
	c.Produce(&kgo.Record{Topic: topic, Value: []byte("before")})
	c.Restart()
	if got := c.Fake().ListenAddrs(); !slices.Equal(got, c.Brokers()) {
		t.Fatalf("listening on %v, was %v", got, c.Brokers())
	}
	c.Produce(&kgo.Record{Topic: topic, Value: []byte("after")})
	if got := c.Consume(topic, 2); string(got[0].Value) != "before" || string(got[1].Value) != "after" {
		t.Fatalf("got %q, %q", got[0].Value, got[1].Value)
	}
}

func TestEnvironmentNamesTheCluster(t *testing.T) {
	outside := StartFake(t)
	t.Setenv("WEIR_TEST_KAFKA_BROKERS", strings.Join(outside.Brokers(), ", "))
	var topic string
	t.Run("user", func(t *testing.T) {
		topic = Start(t).Topic(2)
		if got := len(outside.Fake().PartitionInfos(topic)); got != 2 {
			t.Fatalf("the named cluster has %d partitions of the topic, want 2", got)
		}
	})
	if outside.Fake().TopicInfo(topic) != nil {
		t.Error("the topic outlived its test")
	}
}
