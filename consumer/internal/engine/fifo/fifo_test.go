package fifo_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// game is random operations on a queue, and on a sorted slice that says what it should hold.
type game struct {
	*owner
	dice  *rand.Rand
	order fifo.Order
	now   when.Instant
	model []waiting
	// calls are in flight to the sink, and appending to the delay log.
	calls, appending [][]*fifo.Item
	reached          map[string]int
}

func TestAQueueIsASortedSliceAlsoForItsNextOwner(t *testing.T) {
	reached := map[string]int{}
	for seed := range uint64(32) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g := &game{
				owner: newOwner(t, &stores{runs: map[int64]store.Run{}}),
				dice:  rand.New(rand.NewPCG(seed, 0)), order: fifo.Order(seed % 4 % 3), now: 10, reached: reached,
			}
			moves := []func(){
				g.receive, g.receive, g.send, g.send, g.send, g.send, g.answer, g.answer, g.answer,
				g.startAppend, g.endAppend, g.endAppend, g.discard, g.move, g.tidy, g.handOver, g.pageOut,
			}
			for range 250 {
				moves[g.dice.IntN(len(moves))]()
				g.now += when.Instant(g.dice.IntN(3))
				g.compare()
			}
		})
	}
	for _, situation := range []string{"overtaking", "paging", "paging out", "moving", "parking again", "a hand-over in mid-run", "an open message before the backlog"} {
		if reached[situation] == 0 && !t.Failed() {
			t.Errorf("no seed reached %s", situation)
		}
	}
}

func (g *game) reach(situation string, is bool) {
	if is {
		g.reached[situation]++
	}
}

func (g *game) pageOut() {
	if g.queue.OnlyIndexed() && len(g.appending) == 0 {
		g.reach("paging out", !g.queue.PagedOut())
		g.queue.PageOut()
	}
}

func (g *game) choice() int { return g.dice.IntN(10) }

func (g *game) find(seq int64) int {
	i := slices.IndexFunc(g.model, func(w waiting) bool { return w.seq == seq })
	if i < 0 {
		g.t.Fatalf("message %d is not waiting", seq)
	}
	return i
}

func (g *game) receive() {
	n := 1 + g.dice.IntN(4)
	if g.dice.IntN(15) == 0 && len(g.model) < 100 {
		n = 80
	}
	var messages []*message.Message
	for range n {
		messages = append(messages, &message.Message{Cost: 1 + g.dice.Int64N(5), OrderKey: g.dice.Uint64N(4), Received: 1e9})
	}
	for _, a := range g.arrive(messages...) {
		g.enter(a, g.choice())
		g.model = append(g.model, waiting{seq: a.Message.Origin.Offset, cost: a.Message.Cost, key: a.Message.OrderKey})
	}
	for n := g.dice.IntN(3) * 40; n > 0 && g.unpark(g.choice() < 5); n-- {
	}
}

// due is the seq that the model would send next, or 0, and when a retry before it is due.
func (g *game) due() (seq int64, retryAt when.Instant) {
	taken, retryAt := map[uint64]bool{}, when.Never
	for _, w := range g.model {
		switch {
		case w.inFlight || g.order == fifo.ByKey && w.key != 0 && taken[w.key]:
		case w.retry.NotBefore <= g.now:
			return w.seq, retryAt
		case g.order != fifo.ByKey:
			return 0, w.retry.NotBefore
		default:
			retryAt = min(retryAt, w.retry.NotBefore)
		}
		taken[w.key] = true
	}
	return 0, retryAt
}

func (g *game) next() *fifo.Item {
	for {
		g.queue.PassOver(g.now, g.order)
		if it, _ := g.queue.Next(g.now, g.order); it != nil || !g.queue.LooksFurther(g.order) {
			return it
		}
		g.reach("paging", g.queue.WantsPage())
		if !g.advance(g.now) && !g.queue.HasNear() {
			return nil
		}
	}
}

func (g *game) send() {
	if g.order != fifo.ByKey && len(g.calls) > 0 {
		return
	}
	var call []*fifo.Item
	for len(call) == 0 || g.order == fifo.Batched && g.choice() > 0 {
		it := g.next()
		want, wantRetryAt := g.due()
		if it == nil && len(g.appending) > 0 {
			break // the next may be on its way to the delay log
		}
		if _, retryAt := g.queue.Next(g.now, g.order); retryAt != wantRetryAt {
			g.t.Fatalf("the next retry is at %d; want %d", retryAt, wantRetryAt)
		}
		if it == nil && want == 0 {
			break
		}
		if it == nil || it.Seq() != want {
			g.t.Fatalf("next is %+v; want message %d", it, want)
		}
		for _, reserved := range g.queue.Reserve(it, g.now, fifo.Room{Messages: 3, Bytes: 1 << 20}) {
			g.queue.Load(reserved, g.messageOf(reserved.Entry(), nil))
		}
		g.queue.Take(it, g.order)
		i := g.find(want)
		g.reach("overtaking", i > 0 && !g.model[i-1].inFlight)
		g.model[i].inFlight, call = true, append(call, it)
	}
	if len(call) > 0 {
		g.calls = append(g.calls, call)
	}
}

func (g *game) finish(it *fifo.Item) {
	i := g.find(it.Seq())
	g.model = slices.Delete(g.model, i, i+1)
	delete(g.runs, g.queue.Finish(it))
}

func (g *game) answer() {
	if len(g.calls) == 0 {
		return
	}
	n := g.dice.IntN(len(g.calls))
	call := g.calls[n]
	g.calls = slices.Delete(g.calls, n, n+1)
	delivered := len(call)
	if g.choice() < 3 {
		delivered = g.dice.IntN(len(call))
	}
	g.queue.Land(call, delivered)
	for i, it := range call {
		w := &g.model[g.find(it.Seq())]
		if w.inFlight = false; i < delivered {
			g.finish(it)
		} else if i == delivered {
			w.retry = fifo.Retry{Attempts: it.Attempts() + 1, NotBefore: g.now + when.Instant(g.dice.IntN(20))}
			g.queue.Postpone(it, w.retry)
		}
	}
}

func (g *game) startAppend() {
	if len(g.appending) == 0 {
		heldSince := g.now * when.Instant(g.dice.IntN(2))
		g.appending, _ = g.queue.Gather(heldSince, &fifo.Room{Messages: 1 + g.dice.Int64N(100), Bytes: 1 << 20})
	}
}

func (g *game) endAppend() {
	failed := g.choice() == 0
	for _, group := range g.appending {
		if failed {
			g.queue.Abandon(group)
			continue
		}
		var offsets []int64
		for _, it := range group {
			offsets, g.delay = append(offsets, int64(len(g.delay))), append(g.delay, it.Message())
		}
		for _, row := range g.queue.Index(group, offsets) {
			g.runs[row.First] = row
		}
	}
	if g.appending = nil; failed {
		g.reach("parking again", g.queue.Count().Outbound().Count > 1)
		g.queue.ParkOutbound()
	}
}

// discard finishes a message without sending it, as a purge or an overflow does.
func (g *game) discard() {
	it := g.queue.First()
	if g.choice() < 3 {
		it = g.queue.FirstOutbound()
	}
	if it != nil {
		g.finish(it)
	}
}

// move copies a run's records, and wipes the old ones as a trim would.
func (g *game) move() {
	rows := g.runsAfter(0)
	if len(rows) == 0 {
		return
	}
	row := rows[g.dice.IntN(len(rows))]
	entries := g.queue.Live(row)
	for i, e := range entries {
		if e.Offset != index.Gone {
			entries[i].Offset, g.delay = int64(len(g.delay)), append(g.delay, g.delay[e.Offset])
			g.delay[e.Offset] = nil
		}
	}
	moved, waits := g.queue.Repoint(row, entries)
	if g.reach("moving", true); !waits {
		g.t.Fatalf("the run from %d is stored, and has finished", row.First)
	}
	g.runs[row.First] = moved
}

func (g *game) tidy() {
	g.queue.ShedAside(g.now, 5)
	if g.choice() < 5 {
		g.queue.Shed()
	}
	g.queue.SetAhead(g.dice.IntN(10))
	if len(g.model) == 0 {
		g.queue.Forget()
		if !g.queue.Plain() {
			g.t.Fatal("an empty queue has something to remember")
		}
	}
}

func (g *game) handOver() {
	if g.choice() > 2 {
		return
	}
	g.reach("a hand-over in mid-run", len(g.queue.Save().Done) > 0)
	g.owner, g.calls, g.appending = g.successor(g.choice), nil, nil
	g.reach("an open message before the backlog", g.queue.Count().Held().Count > 0 && g.queue.Deep())
	for i := range g.model {
		g.model[i].inFlight = false
	}
}

func (g *game) compare() {
	g.t.Helper()
	g.audit()
	var want []waiting
	var cost int64
	for _, w := range g.model {
		w.inFlight, w.retry.NotBefore = false, 0
		want, cost = append(want, w), cost+w.cost
	}
	if total := g.books.Total(); total.Count != int64(len(want)) || total.Cost != cost {
		g.t.Fatalf("the books have %+v; want %d messages that cost %d", total, len(want), cost)
	}

	count := min(len(want)-int(g.queue.Count().Parked().Count), 30)
	preview := g.queue.Preview(count)
	var gap []store.Run
	if preview.Gap {
		gap = g.runsAfter(preview.After)
	}
	listed := preview.List(gap, count)
	if !slices.EqualFunc(listed, want[:count], func(l index.Listed, w waiting) bool { return g.messageOf(l.Entry, l.Message).Origin.Offset == w.seq }) {
		g.t.Fatalf("the preview is %v; want %v", listed, want[:count])
	}

	next := g.successor(g.choice)
	if got := next.drain(); !slices.Equal(got, want) {
		g.t.Fatalf("a next owner finds\n%v; want\n%v", got, want)
	}
	if next.audit(); next.buffer.Used() != 0 {
		g.t.Fatalf("a drained queue uses %d bytes", next.buffer.Used())
	}
}

func TestACostPastInt64Saturates(t *testing.T) {
	o := newOwner(t, new(stores))
	for range 5 { // enough to wrap around to a positive sum
		o.enter(o.arrive(&message.Message{Cost: math.MaxInt64 / 2})[0], 0)
	}
	for left := 5; left > 0; left-- {
		if cost := o.queue.Count().Total().Cost; cost != math.MaxInt64 {
			t.Errorf("%d messages cost %d", left, cost)
		}
		o.queue.Finish(o.queue.First())
		o.audit()
	}
	if total := o.books.Total(); total != (fifo.Tally{}) {
		t.Errorf("no messages add up to %+v", total)
	}
}

func TestAQueueMayUseAQuarterOfWhatIsFreeBesideWhatIsInFlight(t *testing.T) {
	o := newOwner(t, new(stores)) // with 640 KiB for open messages
	fill := func() (added int) {
		for ; o.queue.Fits(fifo.Open); added++ {
			o.enter(o.arrive(&message.Message{Cost: 1, Body: make([]byte, 10<<10-fifo.Overhead-96)})[0], 0)
		}
		return added
	}
	if n := fill(); n != 13 {
		t.Fatalf("%d messages of 10 KiB fit; want 13", n)
	}
	for it := o.queue.First(); it != nil; it = o.queue.First() {
		o.queue.Take(it, fifo.ByKey)
	}
	if n := fill(); n != 11 {
		t.Errorf("%d more fit behind those in flight; want 11", n)
	}
}
