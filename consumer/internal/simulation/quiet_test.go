package simulation

import (
	"fmt"
	"testing"
	"time"
)

func TestAWaitingBacklogCausesNoReadsOrRows(t *testing.T) {
	t.Parallel()
	story(t, "1/day", func(p *pool) {
		p.work(1)
		for i := range 300 {
			p.send(fmt.Sprint("t", i), 4)
		}
		time.Sleep(30 * time.Second)
		p.wantDelivered("t7", 1, 1)
		if calls := p.callsDuring(time.Minute); calls["Delay.Read"]+calls["rows"] > 0 || calls["Commit"] > 240 {
			t.Errorf("calls: %v", calls)
		}
	})
}

func TestASpentCapCausesNoReadsOrRows(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setCap("100/day fixed")
		p.work(1)
		for i := range 200 {
			for range 4 {
				p.publish(sent{tenant: fmt.Sprint("t", i)}, 4000)
			}
		}
		time.Sleep(20 * time.Second)
		want(p, "requests", p.countRequests(), 100)
		want(p, "waiting on", p.tenant("t7").Status.WaitingOn, "shared-cap")
		if calls := p.callsDuring(30 * time.Second); calls["Delay.Read"]+calls["rows"]+calls["UpdateCap"] > 0 {
			t.Errorf("calls: %v", calls)
		}
		p.setCap("700/day fixed")
		time.Sleep(3 * time.Second)
		want(p, "requests", p.countRequests(), 700)
	}, func(s *setup) { s.engine.Buffer = 4 << 20 })
}

func TestAnIdleBacklogIsNotMovedAgainAndAgain(t *testing.T) {
	t.Parallel()
	story(t, "15/day fixed", func(p *pool) {
		p.work(1)
		for i := range 200 {
			p.pause(fmt.Sprint("t", i), true)
		}
		time.Sleep(time.Second)
		for i := range 200 {
			for range 20 {
				p.publish(sent{tenant: fmt.Sprint("t", i)}, 1000)
			}
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(2 * time.Second)
		for i := range 200 {
			p.pause(fmt.Sprint("t", i), false)
		}
		time.Sleep(time.Minute)
		p.wantDelivered("t7", 15, 15)
		want(p, "records copied", p.callsDuring(20 * time.Second)["appended"], 0)
		if n := p.cluster.DelayMessages(); n < 1000 || n > 2500 {
			t.Errorf("the log has %d messages, of which 1000 wait", n)
		}
	}, oneShard, likeKafka, func(s *setup) { s.engine.DelayMaxBytes = 6 << 20 })
}

func TestParkedLargeMessagesAreNotAllLoadedAtOnce(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.work(1)
		p.pause("acme", true)
		time.Sleep(time.Second)
		for range 200 {
			p.publish(sent{tenant: "acme"}, 100<<10)
		}
		if again := p.callsDuring(20 * time.Second)["Blob"] - 200; again < 1 || again > 15 {
			t.Errorf("%d messages of 100 KiB were read again, with a buffer of 1 MiB", again)
		}
	}, oneShard, func(s *setup) { s.broker.MaxRecord, s.engine.Buffer, s.appendLatency = 64<<10, 1<<20, 12*time.Second })
}
