package simulation

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/internal/store"
)

// Virtual time starts with the year 2000. In it, New York's clocks went forward on 2 April and back on 29 October.
func (p *pool) date(text string) time.Time {
	p.t.Helper()
	t, err := time.Parse("2006 Jan 2 15:04 -07", "2000 "+text)
	p.must(err)
	return t
}

// around runs a worker from 20 s before a time until 20 s after it, since whole days would take too
// long. It expects so many of acme's messages to go before that time, and so many within a second of it.
func (p *pool) around(text string, before, then int) {
	p.t.Helper()
	at := p.date(text)
	time.Sleep(time.Until(at) - 20*time.Second)
	had := len(p.delivered("acme"))
	w := p.work(1)[0]
	time.Sleep(time.Until(at) - clockJitter)
	p.wantDelivered("acme", had+before, had+before)
	time.Sleep(time.Second)
	p.wantDelivered("acme", had+before+then, had+before+then)
	time.Sleep(19 * time.Second)
	w.stop()
	p.wantDelivered("acme", had+before+then, had+before+then)
}

func (p *pool) setCalendar(kind policy.Kind, limit string, zone calendar.Zone) {
	p.t.Helper()
	name := map[policy.Kind]string{policy.Tenant: "acme"}[kind]
	p.setRule(kind, name, policy.Settings{Limit: limits(p.t, limit), Timezone: &zone})
}

func forTenantAndCap(t *testing.T, script func(p *pool, kind policy.Kind)) {
	t.Helper()
	for _, kind := range []policy.Kind{policy.Tenant, policy.Cap} {
		t.Run(string(kind), func(t *testing.T) { story(t, "unlimited", func(p *pool) { script(p, kind) }, unpacked) })
	}
}

func TestDaysOf23And25Hours(t *testing.T) {
	t.Parallel()
	forTenantAndCap(t, func(p *pool, kind policy.Kind) {
		p.setCalendar(kind, "10/day fixed", "America/New_York")
		p.send("acme", 100)
		p.around("Apr 2 00:00 -05", 10, 10)
		p.around("Apr 3 00:00 -04", 0, 10)
		p.around("Apr 3 00:00 -05", 0, 0)
		p.around("Oct 29 00:00 -04", 10, 10)
		p.around("Oct 30 00:00 -04", 0, 0)
		p.around("Oct 30 00:00 -05", 0, 10)
	})
}

func TestAMonthFollowsFebruary(t *testing.T) {
	t.Parallel()
	forTenantAndCap(t, func(p *pool, kind policy.Kind) {
		p.setCalendar(kind, "10/month", "UTC")
		p.send("acme", 100)
		p.around("Feb 1 00:00 +00", 10, 10)
		p.around("Feb 29 00:00 +00", 0, 0)
		p.around("Mar 1 00:00 +00", 0, 10)
		p.around("Mar 31 00:00 +00", 0, 0)
	})
}

func TestAChangeOfZoneInMidWindowGrantsNothing(t *testing.T) {
	t.Parallel()
	forTenantAndCap(t, func(p *pool, kind policy.Kind) {
		p.setCalendar(kind, "10/day fixed", "UTC")
		p.send("acme", 100)
		p.around("Jan 2 14:00 +00", 10, 0)
		p.setCalendar(kind, "10/day fixed", "Asia/Tokyo")
		p.around("Jan 3 00:00 +09", 0, 0)
		p.around("Jan 3 00:00 +00", 0, 0)
		p.around("Jan 4 00:00 +09", 0, 10)
		p.around("Jan 5 00:00 +09", 0, 10)
	})
}

func (p *pool) shown(tenant string) admin.Tenant {
	p.t.Helper()
	shown, err := admin.New(p.store).Tenant(p.t.Context(), admin.TenantName{Tenant: tenant})
	p.must(err)
	return shown
}

func TestHoursThatCrossMidnight(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Timezone: new(calendar.Zone("Asia/Tokyo")), Hours: new(calendar.Hours("23:59-00:01"))})
		opens := p.date("Jan 1 23:59 +09")
		time.Sleep(time.Until(opens) - time.Minute)
		w := p.work(1)[0]
		p.send("acme", 1500)
		p.send("other", 5)
		time.Sleep(time.Until(opens) - clockJitter)
		p.wantDelivered("other", 5, 5)
		p.wantDelivered("acme", 0, 0)
		want(p, "backlog", p.tenant("acme").Status.Backlog, 1500)
		want(p, "waiting on", p.tenant("acme").Status.WaitingOn, store.WaitingOnHours)
		eta := time.Now().Add(time.Duration(*p.shown("acme").ETASeconds * float64(time.Second)))

		time.Sleep(3 * time.Minute)
		p.wantDelivered("acme", 1208, 1210)
		want(p, "waiting on", p.shown("acme").WaitingOn, store.WaitingOnHours)
		w.stop()
		time.Sleep(time.Until(opens.Add(24*time.Hour)) - time.Minute)
		p.work(1)
		time.Sleep(2 * time.Minute)
		p.wantDelivered("acme", 1500, 1500)
		p.wantInOrder("acme")
		wantAtMost(p, "the error of the ETA", p.delivered("acme")[1499].at.Sub(eta).Abs(), time.Second)
	})
}

func TestLiftingTheHoursSendsAtOnce(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Hours: new(calendar.Hours("09:00-17:00"))})
		p.work(1)
		p.send("acme", 5)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 0, 0)
		p.setRule(policy.Tenant, "acme", policy.Settings{Hours: new(calendar.Always)})
		time.Sleep(time.Second)
		p.wantDelivered("acme", 5, 5)
	})
}
