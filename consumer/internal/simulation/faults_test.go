package simulation

import (
	"slices"
	"time"
)

func (s *storm) remove() *worker {
	i := s.dice.IntN(len(s.alive))
	w := s.alive[i]
	s.alive = slices.Delete(s.alive, i, i+1)
	return w
}

func (s *storm) fault() {
	w, steps := pick(s.dice, s.alive...), s.dice.IntN(30)
	lasts := s.within(2 * s.engine.Info.TTL)
	switch s.dice.IntN(9) {
	case 0, 1:
		w = s.remove()
		w.arm(steps, w.crash)
		s.alive = append(s.alive, s.startWorker())
	case 2, 3:
		w.arm(steps, func() { w.freeze(lasts) })
	case 4:
		w.cutOff(lasts)
	case 5:
		for _, w := range s.alive {
			w.cutOff(lasts)
		}
	case 6:
		for len(s.alive) > 0 {
			s.remove().crash()
		}
	case 7:
		s.stepClock()
	case 8:
		s.note("receipts cannot be stored for %s", lasts)
		s.breakCalls("Receipts", pick(s.dice, errLost, errHang))
		time.AfterFunc(lasts, func() { s.breakCalls("Receipts", nil) })
	}
}

// stepClock steps the database's clock by an hour and soon back, while the pool is steady.
// A pool that starts afresh meanwhile has no other clock to go by, and limits follow it.
func (s *storm) stepClock() {
	s.mu.Lock()
	faultRate := s.faultRate
	s.faultRate = 0
	s.mu.Unlock()
	time.Sleep(4*s.engine.Info.TTL + 16*time.Second)
	step := pick(s.dice, time.Hour, -time.Hour)
	s.note("the database's clock steps by %s", step)
	s.store.SetClockOffset(step)
	s.traffic(pick(s.dice, s.tenants...), 100)
	time.Sleep(time.Second)
	s.alive = append(s.alive, s.startWorker())
	time.Sleep(3 * time.Second)
	s.store.SetClockOffset(0)
	time.Sleep(time.Second)
	s.mu.Lock()
	s.faultRate = faultRate
	s.mu.Unlock()
}
