package simulation

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestAWorkerCutOffFromTheStoreStopsAndIsFenced(t *testing.T) {
	t.Parallel()
	onBoth(t, "10/s", func(p *pool) {
		old := p.work(1)[0]
		p.work(1)
		p.send("acme", 600)
		time.Sleep(3 * time.Second)
		old.cutOff(30 * time.Second)
		time.Sleep(8 * time.Second)
		if problems := old.problems(); !strings.Contains(problems, "not renewed") {
			t.Errorf("the problems are %q", problems)
		}
		time.Sleep(80 * time.Second)
		for _, r := range p.delivered("acme") {
			if at := r.at.Sub(p.start); r.worker == old && at > 14*time.Second && at < 37*time.Second {
				t.Fatalf("the worker sent at %s, without its lease", at)
			}
		}
		if repeats := p.wantInOrder("acme"); repeats < 60 || repeats > 75 {
			t.Errorf("%d repeats; want the 7 s of deliveries that could not be committed", repeats)
		}
		want(p, "delivered, by the counters", p.tenant("acme").Counters.Delivered, 600)
		want(p, "problems", old.problems(), "")
	}, oneShard)
}

func TestAStoreOutageCostsAPauseAndNoDuplicates(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		workers := p.work(3)
		for i := range 8 {
			p.send(fmt.Sprint("t", i), 300)
		}
		time.Sleep(time.Second)
		for _, w := range workers {
			w.cutOff(time.Minute)
		}
		time.Sleep(59 * time.Second)
		p.wantDelivered("t0", 80, 90)
		time.Sleep(25 * time.Second)
		for i := range 8 {
			p.wantDelivered(fmt.Sprint("t", i), 300, 300)
		}
	})
}

func TestShardsAreSpreadEvenlyAndMoveOnlyWhenNeeded(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.work(3)
		before := p.view()
		p.work(1)
		after := p.view()
		moved, owned := 0, map[int64]int{}
		for i, row := range after.Shards {
			owned[int64(row.Owner)]++
			moved += int(row.Epoch - before.Shards[i].Epoch)
		}
		want(p, "shards moved", moved, 4)
		want(p, "shards by worker", fmt.Sprint(owned), "map[1:4 2:4 3:4 4:4]")
	}, func(s *setup) { s.broker.Shards = 16 })
}

func TestAStopCutsOffWhatOutlastsTheDrainTimeout(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		w := p.work(1)[0]
		p.setAnswer(hang)
		p.send("acme", 1)
		time.Sleep(time.Second)
		start := time.Now()
		w.stop()
		p.must(w.err)
		want(p, "the stop's duration", time.Since(start).Round(time.Second), 10*time.Second)
		p.setAnswer(accept)
		p.work(1)
		p.wantDelivered("acme", 1, 1)
		want(p, "the attempt", p.delivered("acme")[0].attempt, 1)
	})
}
