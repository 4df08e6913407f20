package quota

import (
	"time"

	"github.com/weir/weir/throttle"
)

// A costly message has to wait until the cap has saved up for it. If all waited behind it, it would
// hold up cheap ones for as long. If none did, it would never go. So cheaper ones overtake it: freely
// where that does not delay it, as in a fixed window, and otherwise by half a second in each second.
// It then waits about twice as long as it would have alone.

const (
	// overtakeAfter is the least wait of a message that is overtaken.
	overtakeAfter = 300 * time.Millisecond
	// maxSlack bounds the delay that a worker can save up.
	maxSlack = 250 * time.Millisecond
)

// overtake grants own some messages that are cheaper than the one that first waits with.
// dealt is all that is in hand or left for others.
func (l *ledger) overtake(now, until time.Time, own, first *account, dealt Amount, r Report) (g Grant) {
	g.Blocked = true
	room, askers := l.room(until), time.Duration(0)
	for _, a := range l.accounts {
		if a.waiting && a.asking(now) {
			askers++
		}
	}
	for _, cost := range append([]int64{r.Step.Cost}, r.Cheaper...) {
		step := Amount{1, cost}
		if cost >= first.step.Cost || !room.covers(dealt.plus(step)) {
			continue
		}
		wait := l.waitAfter(now, dealt, first.step.Cost)
		if wait < overtakeAfter {
			return g
		}
		for n := min(r.Want.Messages, (room.Cost-dealt.Cost)/cost, room.Messages-dealt.Messages); n > 0; n /= 2 {
			delay := min(l.waitAfter(now, dealt.plus(step.times(n)), first.step.Cost)-wait, throttle.Never/1024) * min(askers, 512)
			if delay <= max(r.Slack, 0) || n == 1 && r.Slack >= 0 {
				own.granted = own.granted.plus(step.times(n))
				g.Overtakes, g.Delay = true, delay
				return g
			}
		}
	}
	return g
}

// waitAfter returns how long a message of that cost would wait if an amount were spent now.
func (l *ledger) waitAfter(now time.Time, spent Amount, cost int64) time.Duration {
	trial := ledger{limiter: new(throttle.Limiter)}
	if err := trial.limiter.UnmarshalBinary(l.limiter.MarshalRefundable()); err != nil {
		return 0
	}
	trial.charge(now, Dated{now, spent})
	return trial.limiter.Wait(now, cost)
}
