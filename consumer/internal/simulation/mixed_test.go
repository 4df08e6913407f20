package simulation

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/sinks"
)

type mixedSink struct{ batchSink }

func (s mixedSink) SendMixed(ctx context.Context, messages []sinks.Message, ended func(int, error)) {
	s.w.pool.count("shared calls", min(len(messages)-1, 1))
	endings := make(chan func())
	for i, m := range messages {
		go func() {
			own := &delivery.Call{Context: ctx}
			err := s.Send(own, m)
			endings <- func() {
				*delivery.AnswerOf(ctx) = own.Answer
				ended(i, err)
			}
		}()
	}
	for range messages {
		(<-endings)()
	}
}

func TestLanesThatShareACallEndApart(t *testing.T) {
	t.Parallel()
	const others = 200
	story(t, "100/s", func(p *pool) {
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			switch m.Tenant {
			case "silent":
				return hang(m)
			case "bad":
				return time.Millisecond, errRejected
			}
			return accept(m)
		})
		p.send("silent", 1)
		p.send("bad", 1)
		for i := range others {
			p.send(fmt.Sprint("other-", i), 1)
		}
		w := p.work(1)[0]
		time.Sleep(time.Second)
		wantBetween(p, "calls that lanes shared", p.callsSoFar()["shared calls"], 2, 10)
		totals := p.totals()
		want(p, "delivered and dead", [2]int64{totals.Delivered, totals.Dead}, [2]int64{others, 1})

		p.send("other-0", 1)
		time.Sleep(100 * time.Millisecond)
		p.wantDelivered("other-0", 2, 2)

		w.stop()
		want(p, "retries, once the silent one is cut off", p.totals().Retried, 0)
		p.setAnswer(accept)
		p.work(1)
		time.Sleep(time.Second)
		want(p, "delivered", p.totals().Delivered, others+2)
		want(p, "requests", p.countRequests(), others+4)
	}, oneShard, func(s *setup) {
		s.batches, s.mixes, s.engine.SinkTimeout, s.engine.DrainTimeout = true, true, time.Minute, time.Second
	})
}
