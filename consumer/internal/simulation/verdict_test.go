package simulation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

// wantVerdict compares the level, and each finding's cause and tenants.
func (p *pool) wantVerdict(wanted string) {
	p.t.Helper()
	v, err := admin.New(p.store).Verdict(p.t.Context())
	p.must(err)
	got := []string{string(v.Level)}
	for _, f := range v.Findings {
		got = append(append(got, f.Cause), f.Tenants...)
	}
	if strings.Join(got, " ") != wanted {
		p.t.Errorf("at %s, the verdict is %+v; want %s", time.Since(p.start), v, wanted)
	}
}

func (p *pool) wantFinding(text string) {
	p.t.Helper()
	v, err := admin.New(p.store).Verdict(p.t.Context())
	p.must(err)
	if !strings.Contains(fmt.Sprint(v.Findings), text) {
		p.t.Errorf("no finding says %q: %+v", text, v.Findings)
	}
}

func (p *pool) waitingOn(cause store.WaitingOn) int64 {
	p.t.Helper()
	page, err := admin.New(p.store).ListTenants(p.t.Context(), admin.TenantQuery{WaitingOn: cause})
	p.must(err)
	return page.Total
}

func TestTheVerdictFollowsThePool(t *testing.T) {
	t.Parallel()
	story(t, "1/s", func(p *pool) {
		p.wantVerdict("trouble workers")
		p.work(2)
		p.send("acme", 1000)
		time.Sleep(20 * time.Second)
		p.wantVerdict("fine")
		want(p, "waiting on their limit", p.waitingOn(store.WaitingOnLimit), 1)

		p.pause("", true)
		p.wantVerdict("attention pause")
		p.pause("", false)

		p.owner("acme").crash()
		time.Sleep(30 * time.Second)
		p.wantVerdict("attention worker-lost")
		time.Sleep(10 * time.Minute)
		p.wantVerdict("fine")

		p.owner("acme").crash()
		time.Sleep(15 * time.Second)
		p.wantVerdict("trouble workers")
		want(p, "waiting on their limit", p.waitingOn(store.WaitingOnLimit), 0)
		want(p, "waiting on an owner", p.waitingOn(admin.WaitingOnOwner), 1)
	})
}

func TestLostMessagesAreTroubleForAnHour(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		w := p.work(1)[0]
		p.answerIn(20 * time.Second)
		p.send("acme", 3)
		time.Sleep(time.Second)
		w.crash()
		p.cluster.PurgeInboxes()
		p.work(1)
		time.Sleep(11 * time.Minute)
		p.wantVerdict("trouble lost")
		p.wantFinding("3 waiting messages vanished")
		time.Sleep(51 * time.Minute)
		p.wantVerdict("fine")
	}, oneShard)
}

func TestASlowHandOverNeedsALook(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		w := p.work(1)[0]
		p.answerIn(8 * time.Second)
		p.send("acme", 3)
		time.Sleep(time.Second)
		p.wantVerdict("fine")
		p.running.Go(w.stop)
		time.Sleep(3 * time.Second)
		p.wantVerdict("attention hand-over lag") // no other worker can measure it
		p.wantFinding("handing over 1 shard, with 3 calls to finish")
	}, oneShard)
}

func TestASlowOrRefusingEndpointNeedsALook(t *testing.T) {
	t.Parallel()
	story(t, "50/s", func(p *pool) {
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			switch m.Tenant {
			case "slow":
				return 8 * time.Second, nil
			case "down":
				return time.Millisecond, &sinks.BusyError{Err: errors.New("down")}
			}
			return 400 * time.Millisecond, nil // which allows most of the limit
		})
		p.work(1)
		p.dump(1500, "slow", "down", "nearly")
		time.Sleep(20 * time.Second)
		p.wantVerdict("attention sink down concurrency slow")
	})
}

func TestLagHasAHistoryThatNobodyHasToWatch(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		ctx, cancel := context.WithCancel(p.t.Context())
		defer cancel()
		for range 2 {
			p.running.Go(func() { admin.New(p.store).WatchLag(ctx) })
		}
		p.answerIn(time.Second)
		p.work(1)
		p.dump(15, "a", "b", "c") // which share one slot
		time.Sleep(3 * time.Minute)
		history := func(minutes int) (samples int, peak int64) {
			all, err := admin.New(p.store).LagHistory(ctx, admin.LagQuery{Minutes: minutes}) // as after a restart
			p.must(err)
			for _, s := range all {
				peak = max(peak, s.ReadyTenants)
			}
			return len(all), peak
		}
		for minutes, wanted := range map[int][2]int64{1: {6, 0}, 5: {18, 3}, 1440: {1, 3}} {
			samples, peak := history(minutes)
			want(p, fmt.Sprint("the samples and peak of ", minutes, " minutes"), [2]int64{int64(samples), peak}, wanted)
		}
	}, func(s *setup) { s.engine.Slots = 1 })
}
