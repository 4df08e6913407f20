package trim

import (
	"cmp"
	"maps"
	"math"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/store"
)

const start = when.Instant(time.Hour)

// floors gives the tenants that have a backlog the offset that they need.
type floors map[string]int64

func (f floors) HasBacklog(tenant string) bool { return f[tenant] > 0 }

func (f floors) Floor(tenant string) (int64, *store.RunKey) {
	return cmp.Or(f[tenant], math.MaxInt64), nil
}

var end = broker.Position{Log: 1, Offset: 100}

// surveyed returns a planner that has done its first round, and found those tenants' records.
func surveyed(t *testing.T, perTenant bool, backlogs floors, tenants ...string) *Planner {
	p := New(perTenant)
	round := p.Plan(start, broker.Position{}, backlogs)
	if round == nil || !round.Survey || p.Plan(start, broker.Position{}, backlogs) != nil {
		t.Fatalf("the first round is %+v; want a survey, and no other meanwhile", round)
	}
	p.Done(start, round, 0)
	p.Surveyed(start, round, Result{End: end, Tenants: tenants}, backlogs)
	return &p
}

// nextRound returns the first round from start on, and when it is due.
func nextRound(p *Planner, inbox broker.Position, backlogs floors) (*Round, time.Duration) {
	for wait := time.Duration(0); ; wait += 100 * time.Millisecond {
		if round := p.Plan(start.Add(wait), inbox, backlogs); round != nil {
			return round, wait
		}
	}
}

func TestWhatAnEarlierOwnerLeftIsTrimmed(t *testing.T) {
	backlogs := floors{"waits": 40}
	round, _ := nextRound(surveyed(t, true, backlogs, "waits", "gone"), broker.Position{}, backlogs)
	if !maps.Equal(round.Floors, floors{"gone": math.MaxInt64}) || round.End != end || round.Prefix {
		t.Errorf("by tenant, the round is %+v", round)
	}
	if round, _ = nextRound(surveyed(t, false, backlogs), broker.Position{}, backlogs); !round.Prefix || len(round.Floors) > 0 {
		t.Errorf("by prefix, the round is %+v", round)
	}
}

func TestATenantIsTrimmedWhenDueAndAgainAfterAFailure(t *testing.T) {
	backlogs := floors{"acme": 40}
	p := surveyed(t, true, backlogs)
	p.Want("acme", start.Add(5*time.Second))
	for _, want := range []time.Duration{5 * time.Second, 6 * time.Second} {
		round, at := nextRound(p, broker.Position{}, backlogs)
		if at != want || !maps.Equal(round.Floors, backlogs) || p.Wanted("acme") {
			t.Errorf("after %s the round is %+v; want acme's after %s", at, round, want)
		}
		p.Failed(start.Add(at), round)
	}
}

func TestASlowRoundIsFollowedByALongerRest(t *testing.T) {
	for took, want := range map[time.Duration]time.Duration{time.Millisecond: time.Second, time.Second: 10 * time.Second, 10 * time.Second: 30 * time.Second} {
		p := surveyed(t, true, nil)
		round, _ := nextRound(p, broker.Position{Offset: 1}, nil)
		p.Done(start, round, took)
		if _, rest := nextRound(p, broker.Position{Offset: 2}, nil); rest != want {
			t.Errorf("a round of %s is followed by %s; want %s", took, rest, want)
		}
	}
}

func TestALargeBacklogIsTrimmedLessOftenUnlessItDrainsFast(t *testing.T) {
	for _, c := range []struct {
		perTenant bool
		backlog   int64
		perSecond float64
		want      time.Duration
	}{
		{true, 0, 0, 5 * time.Second}, {true, 1_000_000, 100, 55 * time.Second}, {true, 1_000_000, 50_000, 10 * time.Second},
		{false, 1_000_000, 100, 5 * time.Second},
	} {
		if p := New(c.perTenant); p.Pause(c.backlog, c.perSecond) != c.want {
			t.Errorf("%+v: the pause is %s", c, p.Pause(c.backlog, c.perSecond))
		}
	}
}
