package fair

import (
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
)

type lane struct {
	name  string
	claim Claim
	// units is what each of its calls counts for, if not 1.
	units int64
	seat  Seat[*lane]
}

func join(p *Slots[*lane], lanes ...*lane) {
	for _, l := range lanes {
		l.seat, l.claim.Weight = NewSeat(l), max(l.claim.Weight, 1)
		p.Join(&l.seat, l.claim)
	}
}

// serve gives up to n slots to lanes that are always ready, and names them in order.
func serve(p *Slots[*lane], n int, bytes int64) (order string, slots []Slot) {
	return serveAt(p, 0, n, bytes, Held{})
}

func serveAt(p *Slots[*lane], at time.Duration, n int, bytes int64, held Held) (order string, slots []Slot) {
	for range n {
		l, ok := p.Next(when.Instant(at), held)
		if !ok {
			break
		}
		p.Leave(&l.seat)
		order, slots = order+l.name, append(slots, p.Occupy(&l.seat, max(l.units, 1), bytes))
		p.Join(&l.seat, l.claim)
	}
	return order, slots
}

func TestTurns(t *testing.T) {
	for name, c := range map[string]struct {
		lanes []*lane
		want  string
	}{
		"equals take turns":          {[]*lane{{name: "a"}, {name: "b"}, {name: "c"}}, "abcabcabc"},
		"twice the weight":           {[]*lane{{name: "a", claim: Claim{Weight: 2}}, {name: "b"}}, "ababaabaa"},
		"a costly call waits longer": {[]*lane{{name: "a", units: 3}, {name: "b"}}, "abbbabbba"},
		"tiers share one order":      {[]*lane{{name: "a", claim: Claim{Tier: Probe}}, {name: "b"}, {name: "c"}}, "abcabc"},
	} {
		p := New[*lane](100, 100, 1000)
		join(p, c.lanes...)
		if got, _ := serve(p, len(c.want), 0); got != c.want {
			t.Errorf("%s: the order is %s; want %s", name, got, c.want)
		}
	}
}

func TestALateLaneHasSavedUpNoTurns(t *testing.T) {
	p := New[*lane](100, 100, 1000)
	join(p, &lane{name: "a"})
	serve(p, 50, 0)
	join(p, &lane{name: "b"})
	if got, _ := serve(p, 6, 0); got != "bababa" {
		t.Errorf("the order is %s", got)
	}
}

func TestALaneThatLeavesKeepsItsPlace(t *testing.T) {
	p, a := New[*lane](100, 100, 1000), &lane{name: "a", claim: Claim{Weight: 4}}
	join(p, a, &lane{name: "b"})
	p.Leave(&a.seat)
	if weight := p.Weight(); weight != 1 || a.seat.Ready() {
		t.Errorf("the ready lanes weigh %d", weight)
	}
	p.Join(&a.seat, a.claim)
	if got, _ := serve(p, 2, 0); got != "ab" {
		t.Errorf("the order is %s", got)
	}
}

func TestEachTierLeavesSlotsAndMemoryToTheOthers(t *testing.T) {
	for _, c := range []struct {
		tier  Tier
		bytes int64
		want  int
	}{
		{First, 0, 16}, {Proven, 0, 14}, {Unproven, 0, 8}, {Probe, 0, 4},
		{First, 250, 16}, {Proven, 250, 2}, {Unproven, 250, 1}, {Probe, 250, 2},
	} {
		p := New[*lane](16, 16, 1000)
		join(p, &lane{name: "a", claim: Claim{Tier: c.tier}})
		for range 2 { // slots that are vacated can be had again
			_, slots := serve(p, 100, c.bytes)
			if len(slots) != c.want || p.Used() != c.want {
				t.Errorf("tier %d got %d slots for calls of %d bytes; want %d", c.tier, len(slots), c.bytes, c.want)
			}
			for _, slot := range slots {
				p.Vacate(slot)
			}
		}
	}
}

func TestLingeringCallsRaiseTheSlotsWithinABound(t *testing.T) {
	for _, c := range []struct {
		tier  Tier
		bytes int64
		// want is the calls in flight after each 200 ms.
		want [5]int
	}{
		{First, 0, [5]int{16, 32, 48, 64, 64}},
		{First, 20, [5]int{16, 25, 25, 25, 25}},
		{Proven, 0, [5]int{14, 18, 22, 26, 30}},
		{Unproven, 0, [5]int{8, 8, 8, 8, 8}},
		{Probe, 0, [5]int{16, 16, 16, 16, 16}},
	} {
		p := New[*lane](16, 64, 1000)
		join(p, &lane{name: "a", claim: Claim{Tier: c.tier}})
		var got [5]int
		for i := range got {
			at := time.Duration(i) * 2 * epoch
			serveAt(p, at, 100, c.bytes, Held{})
			serveAt(p, at+epoch, 100, c.bytes, Held{})
			got[i] = p.Used()
		}
		if got != c.want {
			t.Errorf("tier %d with calls of %d bytes has %v in flight; want %v", c.tier, c.bytes, got, c.want)
		}
	}
}

func TestProbesOfTheSinkCanBeHeld(t *testing.T) {
	p := New[*lane](100, 100, 1000)
	join(p, &lane{name: "s", claim: Claim{Tier: SinkProbe}}, &lane{name: "o", claim: Claim{Tier: Probe}})
	if got, _ := serveAt(p, 0, 3, 0, Held{SinkProbes: true}); got != "ooo" {
		t.Errorf("the order is %s", got)
	}
}
