package simulation

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
)

// Each tenant is done within 5 s, and needs a trim of its own. The broker does 25 or 250 of those a second, for 50 tenants.
func TestDeliveredRecordsCannotOutgrowTheDelayLog(t *testing.T) {
	t.Parallel()
	const size, most, perSecond, seconds = 2000, 2 << 20, 50, 60
	for latency, keepsUp := range map[time.Duration]bool{40 * time.Millisecond: false, 4 * time.Millisecond: true} {
		t.Run(latency.String(), func(t *testing.T) {
			story(t, "1/s", func(p *pool) {
				w, largest, named := p.work(1)[0], 0, false
				for i := range perSecond * seconds {
					for range 5 {
						p.publish(sent{tenant: fmt.Sprint("t", i)}, size)
					}
					if time.Sleep(time.Second / perSecond); i%perSecond == 0 {
						largest = max(largest, size*p.cluster.DelayMessages())
						named = named || regexp.MustCompile(`have yet to be trimmed`).MatchString(w.problems())
					}
				}
				wantAtMost(p, "bytes in the delay log", largest, most*5/4)
				want(p, "whether the worker said that trimming is behind", named, !keepsUp)
				if time.Sleep(5 * time.Second); !keepsUp {
					time.Sleep(2 * time.Minute)
				}
				want(p, "deliveries", p.totals().Delivered, 5*perSecond*seconds)
			}, oneShard, func(s *setup) { s.engine.DelayMaxBytes, s.trimLatency = most, latency })
		})
	}
}

func TestEveryWorkerNamesTheTenantThatFillsTheDelayLogAndTheCommandThatEndsIt(t *testing.T) {
	t.Parallel()
	command := regexp.MustCompile("`weir limit set --max-backlog (\\d+) 'it'\\\\''s big'`")
	onBoth(t, "1/s", func(p *pool) {
		workers := p.work(2)
		p.send("small", 20)
		for range 5000 {
			p.publish(sent{tenant: "it's big"}, 200)
		}
		p.send("quiet", 1)
		time.Sleep(5 * time.Second)
		p.wantDelivered("quiet", 0, 0)
		var backlog int64
		for _, w := range workers {
			found := command.FindStringSubmatch(w.problems())
			if found == nil {
				t.Fatalf("%s says %q", w.name, w.problems())
			}
			backlog, _ = strconv.ParseInt(found[1], 10, 64)
		}
		p.setRule(policy.Tenant, "it's big", policy.Settings{MaxBacklog: &backlog})
		time.Sleep(30 * time.Second)
		p.wantDelivered("quiet", 1, 1)
		for _, w := range workers {
			want(p, "problems", w.problems(), "")
		}
		for _, row := range p.view().Shards {
			want(p, "the tenant that a shard names", row.Largest.Tenant, "")
		}
	}, func(s *setup) { s.engine.DelayMaxBytes = 200 << 10 })
}
