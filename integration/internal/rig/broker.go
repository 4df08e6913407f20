package rig

import (
	"context"
	"testing"

	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/natstest"
)

// Kind is a kind of source.
type Kind string

// The Kafka kinds have Partitions partitions.
const (
	NATS         Kind = "nats"
	KafkaKeyed   Kind = "kafka-keyed"   // the key names the tenant, so each tenant has one partition
	KafkaUnkeyed Kind = "kafka-unkeyed" // a header names the tenant, and its messages go round all partitions
)

// Partitions is the size of a Kafka source.
const Partitions = 6

var (
	// Kinds lists every kind of source.
	Kinds = []Kind{NATS, KafkaKeyed, KafkaUnkeyed}
	// Brokers lists one kind for each broker.
	Brokers = []Kind{NATS, KafkaKeyed}
)

// BrokersOr is for a story that hardly depends on its broker: it returns that kind alone, and Brokers at full size.
func BrokersOr(short Kind) []Kind { return Size([]Kind{short}, Brokers) }

// Each runs the test as a subtest for each kind.
func Each(t *testing.T, kinds []Kind, test func(*testing.T, Kind)) {
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) { test(t, kind) })
	}
}

// Broker is a source and its pool's delay log, reached with clients that share no code with Weir's adapters.
// It is a *NATSBroker or a *KafkaBroker.
type Broker interface {
	// Env returns the variables that name the pool and its source.
	Env() []string
	// Append stores the messages in the source, and returns where each is. It is safe for concurrent use.
	Append(ctx context.Context, messages []Message) ([]Position, error)
	// DelaySize returns how many records the delay log holds, and how many it was ever given.
	DelaySize() (held, appended int64)
	// DelayLog returns up to n of the tenant's records in the delay log, oldest first.
	DelayLog(tenant string, n int) [][]byte
}

// Position is a message's place in the source.
type Position struct {
	Partition int
	Offset    int64
}

// NewBroker starts a server of that kind, with an empty source.
func NewBroker(t testing.TB, kind Kind) Broker {
	t.Helper()
	if kind == NATS {
		return NewNATS(t, []*natstest.Server{natstest.Start(t)})
	}
	return NewKafka(t, kafkatest.Start(t), kind)
}
