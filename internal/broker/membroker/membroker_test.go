package membroker

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/message"
)

func TestContract(t *testing.T) {
	for name, cfg := range map[string]Config{
		"like NATS":  {Shards: brokertest.Shards, PerTenant: true, Leased: true},
		"like Kafka": {Shards: brokertest.Shards, Partitions: 3},
	} {
		t.Run(name, func(t *testing.T) {
			brokertest.Run(t, func(*testing.T) brokertest.Fixture {
				c := New(cfg)
				return brokertest.Fixture{
					Open: func(*testing.T) broker.Broker { return c.Open() },
					Publish: func(_ *testing.T, messages ...message.Message) {
						for _, m := range messages {
							c.Publish(0, m)
						}
					},
				}
			})
		})
	}
}

func TestRebalanceRestartsAtAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{Partitions: 2})
		c.Publish(1, brokertest.Numbered(0, 1)[0])
		stuck := brokertest.ReadThen(t, c.Open(), func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		brokertest.WantNumbered(t, stuck, 0, 1)
		c.Publish(0, brokertest.Numbered(1, 2)[0])
		second := brokertest.Read(t, c.Open())
		brokertest.WantNumbered(t, second, 0, 1)
		brokertest.WaitForLag(t, c.Open(), 1)
		stuck.Stop()
		brokertest.WantNumbered(t, second, 1, 2)
	})
}

func TestOutsiderEmptiesDelayLog(t *testing.T) {
	c := New(Config{})
	add := func() broker.Position {
		log, offsets, err := c.Open().Delay().Append(t.Context(), 0, []broker.Record{{Tenant: "a", Envelope: []byte("e")}})
		if err != nil || c.DelayRecords() != 1 || c.InboxRecords() != 0 {
			t.Fatalf("%d delay and %d inbox records: %v", c.DelayRecords(), c.InboxRecords(), err)
		}
		return broker.Position{Log: log, Offset: offsets[0]}
	}
	first := add()
	c.PurgeDelay()
	purged := add()
	c.RecreateDelay()
	recreated := add()
	if purged.Log != first.Log || purged.Offset <= first.Offset || recreated.Log == first.Log || recreated.Offset != first.Offset {
		t.Errorf("positions %v, %v after a purge, %v after recreation", first, purged, recreated)
	}
}
