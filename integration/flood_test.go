package integration

import (
	"encoding/json"
	"slices"
	"strconv"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
)

// poolSize is one worker on NATS, and three on Kafka, where they must share the partitions.
func poolSize(kind rig.Kind) int {
	if kind == rig.NATS {
		return 1
	}
	return 3
}

// The flood cannot pass until its limit is lifted, so each quiet message that arrives has overtaken it.
func TestAFloodDelaysOnlyItsOwnTenant(t *testing.T) {
	each(t, rig.Kinds, func(t *testing.T, kind rig.Kind) {
		const parts, size, burst = 4, 1000, 20
		p := newPool(t, kind, "WEIR_DEFAULT_LIMIT=100/s")
		p.Run("limit", "set", flood, "1/h burst="+strconv.Itoa(burst))
		p.Start(poolSize(kind))
		for range parts {
			p.Dump(flood, size/2)
			for _, tenant := range besideFlood {
				p.Dump(tenant, 2)
			}
			p.Dump(flood, size/2)
			p.AwaitDelivered(besideFlood...)
		}
		p.AwaitAccepted(flood, burst)
		awaitBacklog(p, flood, parts*size-burst)
		sent := len(p.Receiver.Requests(flood))
		rig.Check(t, rig.Want(sent == burst, "the flood sent %d messages with a burst of %d", sent, burst))
		wantReadable(t, p, flood)

		p.Run("limit", "delete", flood)
		lift(p)
		wantDrained(t, p, parts*size-burst)
		wantClean(t, p)
	})
}

const flood = "flood"

// besideFlood are quiet tenants, one of them on the flood's shard.
var besideFlood = append(rig.Tenants("quiet", 7), onShardOf(flood, "neighbour"))

// wantDrained waits for the flood's end. It expects that at least so many of its messages were deferred, and none twice.
func wantDrained(t testing.TB, p *rig.Pool, least int) {
	t.Helper()
	p.AwaitDelivered()
	p.AwaitTrimmed()
	_, appended := p.Broker.DelaySize()
	counted, deferred := p.Overview().Totals.Deferred, int(p.Tenant(flood).Deferred)
	rig.Check(t, rig.Want(appended > 0 && appended < counted/2, "%d deferrals took %d records", counted, appended),
		rig.Want(deferred >= least && deferred <= p.Published(flood), "a flood of %d took %d deferrals", p.Published(flood), deferred))
}

// onShardOf returns a name with that prefix which shares the tenant's shard, out of the default 16.
func onShardOf(tenant, prefix string) string {
	for i := 0; ; i++ {
		if name := prefix + strconv.Itoa(i); message.ShardOf(name, 16) == message.ShardOf(tenant, 16) {
			return name
		}
	}
}

// wantReadable expects the tenant's own records to hold several messages each, and `weir tenant peek` to read them.
func wantReadable(t testing.TB, p *rig.Pool, tenant string) {
	t.Helper()
	packed := slices.ContainsFunc(p.Broker.DelayLog(tenant, 50), func(body []byte) bool { return len(body) > 10*rig.BodySize })
	rig.Check(t, rig.Want(packed, "none of the tenant's first records holds ten messages"))
	var ids []string
	for _, waiting := range rig.JSON[[]admin.Message](p, "tenant", "peek", tenant, "-n", "50") {
		var m struct{ ID string }
		rig.Must(t, json.Unmarshal([]byte(*waiting.Body.Text), &m))
		ids = append(ids, m.ID)
	}
	slices.Sort(ids)
	rig.Check(t, rig.Want(len(slices.Compact(ids)) == 50, "the backlog starts with %q", ids))
}

func TestAFullDelayLogLeavesTheRestInTheSource(t *testing.T) {
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		const maxBytes, bodySize, messages = 1 << 20, 16 << 10, 600
		p := newPool(t, kind, "WEIR_DELAY_MAX_BYTES=1MiB")
		p.Run("tenant", "pause", "acme")
		for i := range messages {
			m := p.Next("acme")
			m.Body = make([]byte, bodySize)
			if p.Publish(m); i == 10 {
				p.Dump("quiet", 1)
			}
		}
		w := p.Launch()
		w.AwaitNotReady("WEIR_DELAY_MAX_BYTES")
		w.AwaitLog("WEIR_DELAY_MAX_BYTES")
		p.AwaitDelayLog(maxBytes / bodySize * 9 / 10)
		rig.Await(t, "the source's lag to show", func() error {
			o := p.Overview()
			return rig.Want(o.Held == 0 && o.Lag.Source >= messages/2, "%d are held and %d left in the source", o.Held, o.Lag.Source)
		})
		p.AwaitDelivered("quiet") // which shows that it did not wait for the flood to be read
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
