package brokertest

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
)

func tenantsOf(shard, n int) []string {
	var tenants []string
	for i := 0; len(tenants) < n; i++ {
		if name := fmt.Sprint("t.", i); message.ShardOf(name, Shards) == shard {
			tenants = append(tenants, name)
		}
	}
	return tenants
}

// records returns n different records, of each tenant in turn.
func records(n int, tenants ...string) []broker.Record {
	all := make([]broker.Record, n)
	for i := range all {
		tenant := tenants[i%len(tenants)]
		all[i] = broker.Record{Tenant: tenant, Envelope: fmt.Appendf(nil, " \x00\r\n%s/%d ", tenant, i), Body: fmt.Append(nil, i)}
	}
	return all
}

func everyOther[T any](all []T) (some []T) {
	for i := 0; i < len(all); i += 2 {
		some = append(some, all[i])
	}
	return some
}

func (p pool) appendDelay(shard int, all []broker.Record) (int64, []int64) {
	p.Helper()
	log, offsets, err := p.Delay().Append(p.Context(), shard, all)
	p.must(err)
	if !slices.IsSorted(offsets) || len(slices.Compact(slices.Clone(offsets))) != len(all) {
		p.Fatalf("%d records got offsets %v", len(all), offsets)
	}
	return log, offsets
}

// wantDelayed takes the zero Record for one that is gone.
func (p pool) wantDelayed(shard int, tenant string, offsets []int64, want []broker.Record) {
	p.Helper()
	got, err := p.Delay().Read(p.Context(), shard, tenant, offsets)
	p.must(err)
	if len(got) != len(want) {
		p.Fatalf("read %d records, want %d", len(got), len(want))
	}
	for i, w := range want {
		if g := got[i]; !bytes.Equal(g.Envelope, w.Envelope) || !bytes.Equal(g.Body, w.Body) {
			p.Fatalf("record %d of %q is %.40q %.40q, want %.40q %.40q", i, tenant, g.Envelope, g.Body, w.Envelope, w.Body)
		}
	}
}

func delayReturnsWhatItTook(p pool) {
	tenants := []string{">", "*", "a.b", "a b", "a", "Привет", strings.Repeat("é", message.MaxTenantBytes/2)}
	tenants = append(tenants, message.LaneOf("a", "*"), message.LaneOf(tenants[6], strings.Repeat("é", message.MaxClassBytes/2)))
	for _, tenant := range tenants {
		owner, _ := message.SplitLane(tenant)
		shard, want := message.ShardOf(owner, Shards), records(4, tenant)
		want[1].Body, want[2].Body = nil, []byte{}
		log, at := p.appendDelay(shard, want)
		p.wantDelayed(shard, tenant, at, want)
		p.wantDelayed(shard, tenant, []int64{at[3], at[0], at[3] + 1000}, []broker.Record{want[3], want[0], {}})
		p.wantDelayed(shard, tenant, nil, nil)
		if again, next := p.appendDelay(shard, want[:1]); again != log || next[0] <= at[3] {
			p.Errorf("position %d/%d follows %d/%d", again, next[0], log, at[3])
		}
	}
}

func delayTakesManyRecords(p pool) {
	tenants := tenantsOf(1, 2)
	run, mixed := records(3000, tenants[0]), records(1200, tenants...)
	_, runAt := p.appendDelay(1, run)
	_, mixedAt := p.appendDelay(1, mixed)
	p.Broker = p.open()
	p.wantDelayed(1, tenants[0], append(runAt, everyOther(mixedAt)...), append(run, everyOther(mixed)...))
	p.wantDelayed(1, tenants[1], everyOther(mixedAt[1:]), everyOther(mixed[1:]))
}

func delayTakesLargeRecords(p pool) {
	tenant := strings.Repeat("*", message.MaxTenantBytes)
	shard, want := message.ShardOf(tenant, Shards), records(4, tenant)
	want[1].Envelope = bytes.Repeat([]byte{0xff}, broker.MaxEnvelope)
	for i := range 3 {
		want[i].Body = bytes.Repeat([]byte{byte(i)}, p.MaxRecord()-len(want[i].Envelope))
	}
	_, at := p.appendDelay(shard, want)
	p.wantDelayed(shard, tenant, at, want)
}

func delayTrims(p pool) {
	tenants, bystander := tenantsOf(0, 2), tenantsOf(1, 1)[0]
	a, b, all := tenants[0], tenants[1], records(6, tenants...)
	log, at := p.appendDelay(0, all)
	trim := func(below broker.Position) { p.must(p.Delay().Trim(p.Context(), 0, a, below)) }
	last := broker.Position{Log: log, Offset: at[5]}
	for _, below := range []broker.Position{{}, {Log: log}, {Log: log, Offset: at[0]}, inAnotherLog(last), plus(last, 2)} {
		trim(below)
	}
	p.wantDelayed(0, a, everyOther(at), everyOther(all))

	_, otherAt := p.appendDelay(1, records(1, bystander))
	trim(broker.Position{Log: log, Offset: at[4]})
	trim(broker.Position{Log: log, Offset: at[2]})
	p.wantDelayed(0, a, everyOther(at), []broker.Record{{}, {}, all[4]})
	if p.Delay().PerTenant() {
		p.wantDelayed(0, b, everyOther(at[1:]), everyOther(all[1:]))
	} else {
		p.wantDelayed(0, b, everyOther(at[1:]), []broker.Record{{}, {}, all[5]})
	}

	end, _, err := p.Delay().Survey(p.Context(), 0)
	p.must(err)
	trim(end)
	p.wantDelayed(0, a, everyOther(at), make([]broker.Record, 3))
	p.wantDelayed(1, bystander, otherAt, records(1, bystander))
}

func delayIsSurveyed(p pool) {
	survey := func(want ...string) broker.Position {
		p.Helper()
		end, got, err := p.Delay().Survey(p.Context(), 2)
		p.must(err)
		slices.Sort(got)
		if p.Delay().PerTenant() && !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			p.Errorf("survey found tenants %q, want %q", got, want)
		}
		return end
	}
	start, tenants := survey(), tenantsOf(2, 2)
	p.appendDelay(3, records(2, tenantsOf(3, 1)...))
	log, at := p.appendDelay(2, records(4, tenants...))
	end := survey(tenants...)
	if want := (broker.Position{Log: log, Offset: at[3] + 1}); end != want || start.Log != log || start.Offset > at[0] {
		p.Errorf("end went from %+v to %+v, want %+v", start, end, want)
	}
	p.must(p.Delay().Trim(p.Context(), 2, tenants[0], end))
	if after := survey(tenants[1]); after != end {
		p.Errorf("a trim moved the end from %+v to %+v", end, after)
	}
}
