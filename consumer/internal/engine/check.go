package engine

import (
	"errors"
	"fmt"
	"slices"
)

// checkWork is about how many messages and lanes a check may visit for each step. A worker that
// has more is checked every so many steps.
const checkWork = 256

// check works out afresh what the loop keeps up to date, and tells Config.Check of the first difference.
func (s *session) check() {
	if s.checkDebt -= checkWork; s.Check == nil || s.checkDebt > 0 {
		return
	}
	s.checkDebt = 0
	var used [bufferParts]int64
	var err error
	for _, sh := range s.shards {
		var count tallies
		ready := 0
		for _, l := range sh.lanes {
			s.checkDebt += 4 + l.queue.Len() + l.tail.Len() + len(l.aside) + l.unexpandedCount
			if e := l.check(); e != nil {
				err = fmt.Errorf("tenant %q: %w", l.tenant, e)
			}
			for p := range count {
				count[p] = count[p].plus(l.count[p])
			}
			for p := range used {
				used[p] += l.buffered[p]
			}
			ready += min(l.heapIndex[readySlot], 1)
		}
		if count != sh.count || ready != sh.ready {
			err = fmt.Errorf("shard %d counts %v and %d ready; its lanes %v and %d", sh.number, sh.count, sh.ready, count, ready)
		}
	}
	if used != s.buffer.used {
		err = fmt.Errorf("the buffer counts %v; the lanes %v", s.buffer.used, used)
	}
	if err != nil {
		s.Check(err)
		s.Check = nil
	}
}

func (l *lane) check() error {
	var count tallies
	var inFlight tally
	var buffered [bufferParts]int64
	var last int64
	var errs []error
	visit := func(it *item) {
		count[it.place].add(&it.entry, 1)
		if it.part != noPart {
			buffered[it.part] += it.size + itemOverhead
		}
		if it.run == nil && !it.record.open.has(it.index) || it.run != nil && it.run.done.has(it.index) {
			errs = append(errs, fmt.Errorf("message %d waits, but is stored as done", it.seq))
		}
	}
	follow := func(seq int64) {
		if seq <= last {
			errs = append(errs, fmt.Errorf("message %d is behind %d", seq, last))
		}
		last = seq
	}
	for _, it := range l.aside {
		follow(it.seq)
		visit(it)
	}
	for _, it := range l.sending {
		last = max(last, it.seq)
		inFlight.add(&it.entry, 1)
		visit(it)
	}
	for _, q := range []int{0, 1} {
		queue := &l.queue
		if q == 1 {
			queue = &l.tail
			unexpanded := 0
			for _, r := range l.runs {
				if unexpanded += r.count - r.expanded; r.expanded == r.count {
					continue
				}
				for _, p := range r.appendUnexpanded(nil) {
					follow(p.seq)
					count[indexed].add(&p.entry, 1)
				}
			}
			if unexpanded != l.unexpandedCount {
				errs = append(errs, errors.New("the count of unexpanded entries is wrong"))
			}
		}
		for i := range queue.Len() {
			if it := queue.At(i); !it.done {
				follow(it.seq)
				visit(it)
			}
		}
	}
	for _, it := range l.early {
		visit(it)
	}
	count[indexed], count[parked] = count[indexed].plus(l.unpaged), l.count[parked]
	if count != l.count || inFlight != l.inFlight || buffered != l.buffered {
		errs = append(errs, fmt.Errorf("it counts %v %v %v, and has %v %v %v", l.count, l.inFlight, l.buffered, count, inFlight, buffered))
	}
	if !slices.IsSortedFunc(l.runs, func(a, b *run) int { return int(a.first - b.first) }) {
		errs = append(errs, errors.New("its runs are out of order"))
	}
	awake := l.touched || l.heapIndex != [2]int{} || l.requests > 0 || l.reading || l.paging || l.outbound || l.shard.appending ||
		l.policy.Paused || l.stale || l.dirty || l.meter.Prepaid() || l.count[parked].count > 0
	if l.shard.phase == running && l.count.total().count > 0 && !awake {
		errs = append(errs, errors.New("it has work and is asleep"))
	}
	return errors.Join(errs...)
}
