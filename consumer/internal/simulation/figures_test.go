package simulation

import (
	"math"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/internal/store"
)

func TestATenantHasPercentilesOfItsWaitThroughAHandOver(t *testing.T) {
	t.Parallel()
	story(t, "1/s", func(p *pool) {
		w := p.work(1)[0]
		p.send("acme", 201) // the last 100 wait for 101 to 200 s
		time.Sleep(150 * time.Second)
		p.work(1)
		w.stop()
		time.Sleep(time.Minute)
		got := p.shown("acme").Wait
		want(p, "the messages", got.Messages, 100)
		for wanted, seconds := range map[float64]float64{150: got.P50Seconds, 190: got.P90Seconds, 199: got.P99Seconds} {
			if math.Abs(seconds-wanted) > 0.06*wanted {
				t.Errorf("a wait of %v s is shown as %v s", wanted, seconds)
			}
		}
	})
}

func TestQuietTenantsHaveWaitsAndRatesWhileTheirRowsAreBehind(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.work(1)
		p.dump(1, names("once", 100)...)
		var stopped int
		for i := range 200 {
			p.dump(1, names("steady", 60)...)
			time.Sleep(200 * time.Millisecond)
			if i > 150 && p.shown("steady7").Rate == 0 {
				stopped++
			}
		}
		want(p, "the times that a steady tenant seemed to have stopped", stopped, 0)
		for _, name := range names("once", 100) {
			if got := p.shown(name).Wait; got == nil || got.Messages != 1 || got.P99Seconds > 0.1 {
				t.Fatalf("%s has waited %+v", name, got)
			}
		}
	}, fewRows, oneShard)
}

func TestARateEndsWithTheDeliveries(t *testing.T) {
	t.Parallel()
	story(t, "50/s", func(p *pool) {
		p.work(1)
		p.dump(1000, "paused", "steady")
		p.send("drained", 200)
		time.Sleep(2500 * time.Millisecond)
		p.pause("paused", true)
		want(p, "the rate under a pause", p.shown("paused").Rate, 0)
		time.Sleep(4 * time.Second)
		want(p, "the rate 3 s after the last message", p.shown("drained").Rate, 0)
		want(p, "a steady rate", math.Round(p.shown("steady").Rate/10), 5)
	})
}

func TestADryRunCountsWhatThePurgeDrops(t *testing.T) {
	t.Parallel()
	story(t, "1/s", func(p *pool) {
		p.work(1)
		p.answerIn(20 * time.Second)
		p.send("acme", 30)
		time.Sleep(3500 * time.Millisecond)
		p.pause("acme", true)
		time.Sleep(time.Second)
		for _, dryRun := range []bool{true, false} {
			n, err := admin.New(p.store).Purge(p.t.Context(), admin.Purge{Tenant: "acme", DryRun: dryRun})
			p.must(err)
			want(p, "the count beside four calls in flight", n.Count, 26)
		}
	})
}

func TestATenantWaitsOnWhatHoldsItsLargestClass(t *testing.T) {
	t.Parallel()
	byDay, err := calendar.ParseHours("09:00-20:00")
	if err != nil {
		t.Fatal(err)
	}
	for cause, rule := range map[store.WaitingOn]policy.Rule{
		store.WaitingOnPause: {Key: policy.Key{Kind: policy.Pause, Name: "acme", Class: "campaign"}},
		store.WaitingOnHours: {Key: policy.Key{Kind: policy.Default, Class: "campaign"}, Settings: policy.Settings{Hours: &byDay}},
	} {
		story(t, "10/s", func(p *pool) {
			p.work(1)
			p.edit(rule)
			time.Sleep(time.Second)
			p.sendClass("acme", "campaign", 100)
			for range 10 {
				p.sendClass("acme", "otp", 1)
				time.Sleep(500 * time.Millisecond)
			}
			got := p.shown("acme")
			want(p, "the cause", got.WaitingOn, cause)
			want(p, "the tenants listed for it", p.waitingOn(cause), 1)
			want(p, "the rate of its codes", math.Round(got.Rate), 2)
		}, withClasses)
	}
}
