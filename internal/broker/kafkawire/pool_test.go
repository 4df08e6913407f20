package kafkawire

import (
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weir/weir/internal/testkit/kafkatest"
)

// holdAll has every connection of those uses in use at once, and returns them.
func holdAll(t *testing.T, c *Cluster, address string, uses ...Use) []*conn {
	var mu sync.Mutex
	var held []*conn
	var taken, done sync.WaitGroup
	for _, use := range uses {
		taken.Add(connections[use])
	}
	for _, use := range uses {
		for range connections[use] {
			done.Go(func() {
				arrive := sync.OnceFunc(taken.Done)
				defer arrive()
				err := c.send(t.Context(), To(address, use), func(cn *conn) error {
					mu.Lock()
					held = append(held, cn)
					mu.Unlock()
					arrive()
					taken.Wait()
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
	}
	done.Wait()
	return held
}

func countOpen(conns []*conn) (n int) {
	for _, cn := range conns {
		if cn.socket.SetDeadline(time.Time{}) == nil {
			n++
		}
	}
	return n
}

func TestConnectionsOfABurstAreClosedWhenItIsOver(t *testing.T) {
	t.Parallel()
	brokers := kafkatest.StartFake(t, kfake.NumBrokers(2)).Brokers()
	c := open(t, brokers...)
	others, writes := holdAll(t, c, brokers[1], Write), holdAll(t, c, brokers[0], Read, Write)
	lastUsed := func(conns []*conn, ago time.Duration) {
		for _, cn := range conns {
			cn.usedAt = time.Now().Add(-ago)
		}
	}

	lastUsed(writes, -time.Hour) // so that they are in recent use however slowly this runs
	idling := holdAll(t, c, brokers[0], Control, Group, Poll)
	if got := countOpen(writes) + countOpen(idling); got != 13 {
		t.Fatalf("a busy client has %d connections, want 13", got)
	}

	lastUsed(writes, 2*spareTimeout)
	lastUsed(others, 2*spareTimeout)
	lastUsed(idling, -time.Hour)
	holdAll(t, c, brokers[0], Poll)
	if countOpen(writes) != 0 || countOpen(idling) != keptPerBroker || countOpen(others) != len(others) {
		t.Errorf("open are %d of the burst's, %d of an idle client's and %d to a broker within the bound; want 0, %d and %d",
			countOpen(writes), countOpen(idling), countOpen(others), keptPerBroker, len(others))
	}
}
