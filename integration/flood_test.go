package integration

import (
	"encoding/json"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// poolSize is one worker on NATS, and three on Kafka, where they must share the partitions.
func poolSize(kind rig.Kind) int {
	if kind == rig.NATS {
		return 1
	}
	return 3
}

func TestAFloodDelaysOnlyItsOwnTenant(t *testing.T) {
	each(t, rig.Kinds, func(t *testing.T, kind rig.Kind) {
		flood := rig.Size(5_000, 1_000_000)
		p := rig.New(t, kind, "WEIR_DEFAULT_LIMIT=100/s")
		second, quiet := onShardOf("flood", "second"), append(rig.Tenants("quiet", 7), onShardOf("flood", "neighbour"))
		p.Run("limit", "set", second, "30/s")
		workers := p.Start(poolSize(kind))
		end := p.Flow(rig.Traffic{Tenants: quiet, Rate: 4})

		began := time.Now()
		p.Dump("flood", flood)
		p.Dump(second, rig.Size(1000, 5000))
		p.AwaitTenant("flood", "be read", func(s admin.Tenant) bool { return s.Received == int64(flood) })
		read := time.Since(began)
		p.AwaitAccepted(second, 35)
		draining := measure(rig.Size(3*time.Second, 30*time.Second))
		end()
		p.AwaitDelivered(quiet...)
		during, after := p.Latencies(began, quiet...), p.Latencies(draining.From, quiet...)
		t.Logf("%d messages were read in %v; quiet tenants waited at most %v meanwhile, and then %v at the 99th percentile",
			flood, read.Round(time.Millisecond), percentile(during, 100), percentile(after, 99))
		rig.Check(t, rig.Want(percentile(during, 100) < read+slack() && percentile(after, 99) < slack(), "the flood held up quiet tenants"))
		wantReadable(t, p, "flood")

		limited := time.Now()
		p.Run("limit", "set", "--default", "unlimited", "--concurrency", "32")
		p.Run("limit", "delete", second)
		p.AwaitDelivered()
		rig.Await(t, "the delay log to be trimmed", func() error {
			held, _ := p.Broker.DelaySize()
			return rig.Want(held == 0, "it holds %d records", held)
		})
		for _, w := range workers {
			peak := w.PeakRSS()
			t.Logf("a worker's peak memory: %d MB", peak/1e6)
			rig.Check(t, rig.Want(!rig.Full() || peak < 200e6, "a worker took %d MB", peak/1e6))
		}

		h := wantCleanWithin(t, p, time.Second) // the unlimited drain fills every core, with 32 requests in flight
		for tenant, limit := range map[string]checker.Limit{"flood": bucket(100, 100), second: bucket(30, 30)} {
			draining.Tenants = []string{tenant}
			wantUse(t, h, limit, draining)
			rig.Check(t, h.CheckLimit(limit, checker.Scope{Tenants: draining.Tenants, To: limited, Jitter: rig.Jitter()}))
		}
		_, appended := p.Broker.DelaySize()
		counted, deferred := p.Overview().Totals.Deferred, p.Tenant("flood").Deferred
		rig.Check(t, rig.Want(appended == counted, "%d deferrals took %d records", counted, appended),
			rig.Want(deferred > int64(flood)/2 && deferred <= int64(flood), "a flood of %d took %d deferrals", flood, deferred))
	})
}

// onShardOf returns a name with that prefix which shares the tenant's shard, out of the default 16.
func onShardOf(tenant, prefix string) string {
	for i := 0; ; i++ {
		if name := prefix + strconv.Itoa(i); message.ShardOf(name, 16) == message.ShardOf(tenant, 16) {
			return name
		}
	}
}

// wantReadable expects the broker's own client to find the tenant's waiting messages, with their bodies as published.
func wantReadable(t *testing.T, p *rig.Pool, tenant string) {
	t.Helper()
	held, _ := p.Broker.DelaySize()
	waiting := p.Published(tenant) - p.Receiver.Accepted(tenant)
	rig.Check(t, rig.Want(held > int64(waiting)*9/10, "%d messages wait, and the delay log holds %d", waiting, held))
	var ids []string
	for _, body := range p.Broker.DelayLog(tenant, 50) {
		var m struct{ ID string }
		rig.Must(t, json.Unmarshal(body, &m))
		rig.Check(t, rig.Want(len(body) == rig.BodySize, "a record of the delay log is %q", body))
		ids = append(ids, m.ID)
	}
	slices.Sort(ids)
	rig.Check(t, rig.Want(len(slices.Compact(ids)) == 50, "the delay log starts with %q", ids))
}

func TestAFullDelayLogLeavesTheRestInTheSource(t *testing.T) {
	t.Parallel()
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		const maxBytes, bodySize, messages = 1 << 20, 16 << 10, 600
		p := rig.New(t, kind, "WEIR_DELAY_MAX_BYTES=1MiB")
		p.Run("tenant", "pause", "acme")
		for range messages {
			m := p.Next("acme")
			m.Body = make([]byte, bodySize)
			p.Publish(m)
		}
		w := p.Launch()
		w.AwaitNotReady("WEIR_DELAY_MAX_BYTES")
		w.AwaitLog("WEIR_DELAY_MAX_BYTES")
		p.AwaitDelayLog(maxBytes / bodySize * 9 / 10)
		rig.Await(t, "the source's lag to show", func() error {
			o := p.Overview()
			return rig.Want(o.Held == 0 && o.Lag.Source >= messages/2, "%d are held and %d left in the source", o.Held, o.Lag.Source)
		})
		held, _ := p.Broker.DelaySize()
		t.Logf("the delay log stopped at %d KiB, with a maximum of %d KiB", held*bodySize>>10, maxBytes>>10)
		// Reading stops between batches, and a batch has up to about 1 MiB.
		rig.Check(t, rig.Want(held*bodySize <= maxBytes+2<<20, "the delay log holds %d records", held))

		p.Run("tenant", "resume", "acme")
		p.AwaitDelivered()
		w.AwaitReady()
		wantClean(t, p)
	})
}
