package engine

import (
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/engine/dormant"
	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fair"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/inbox"
	"github.com/weir/weir/consumer/internal/engine/journal"
	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/consumer/internal/engine/trim"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// phase is a shard's stage with its owner. It only rises.
type phase uint8

const (
	recovering phase = iota // reading what its last owner left
	running
	draining // finishing what is in flight, before the lease is freed
	closed
)

// shard is a leased shard: a state machine over its inbox.
type shard struct {
	s         *session
	number    int
	io        *errand.Shard
	phase     phase
	drainFrom when.Instant

	lanes map[string]*lane
	books *fifo.Books
	// ready counts the lanes that wait for a slot; calls, the sends in flight.
	ready, calls int

	inbox     inbox.Progress
	journal   journal.Journal
	waits     waits
	trims     trim.Planner
	admission admission
	dormancy  dormancy
	largest   largest
	parking   parking
	deferring deferring
	moving    moving
	saving    saving
	lent      lending
	borrowed  map[*lane][]*borrowed
}

func (s *session) openShard(number int) {
	sh := &shard{
		s: s, number: number, io: s.io.Shard(number),
		lanes: make(map[string]*lane), books: fifo.NewBooks(s.buffer), trims: trim.New(s.io.PerTenant()),
		dormancy: dormancy{filter: dormant.New(s.cfg.Pool.Shards), asked: make(map[string]*recall)},
	}
	s.shards, s.rules.ordersStale = append(s.shards, sh), true
	s.cfg.Log.Debug("took a shard", "shard", number)
	sh.io.Load(sh.recover)
}

// lane returns the lane of that name, which is new if there was none. Its tenant must not be dormant.
func (sh *shard) lane(name string) *lane {
	if l := sh.lanes[name]; l != nil {
		return l
	}
	return sh.add(sh.newLane(name))
}

// newLane returns one that remembers nothing, and is not in the shard yet.
func (sh *shard) newLane(name string) *lane {
	l := sh.makeLane(name, quota.NewAccount(lease.Gap(sh.s.cfg.Info.TTL)), retry.New(retry.Saved{}, retry.Failure{}))
	l.setPolicy()
	return l
}

// makeLane leaves setPolicy to the caller.
func (sh *shard) makeLane(name string, account quota.Account, endpoint retry.Endpoint) *lane {
	tenant, class := message.SplitLane(name)
	l := &lane{
		s: sh.s, shard: sh, tenant: tenant, class: class, activeAt: sh.s.now, waitingOn: store.WaitingOnNothing,
		queue: fifo.New(sh.books), account: account, endpoint: endpoint,
	}
	l.seat, l.timer.Value = fair.NewSeat(l), l
	return l
}

func (sh *shard) add(l *lane) *lane {
	if l.class != "" {
		sh.lane(l.tenant).adoptClass(l)
	}
	sh.lanes[l.name()] = l
	return l
}

func (sh *shard) touchAll() {
	for _, l := range sh.lanes {
		l.touch()
	}
}

// drain starts the hand-over: nothing new is read, sent or deferred.
func (sh *shard) drain() {
	if sh.phase >= draining {
		return
	}
	sh.phase, sh.drainFrom = draining, sh.s.now
	sh.io.Drain()
	for _, l := range sh.lanes {
		l.unready()
		l.leaveCaps()
	}
}

// cutGrace is how long a sink may take to notice that its calls were cut off.
const cutGrace = time.Second

// drained reports whether the shard can be released.
func (sh *shard) drained() bool {
	if sh.phase != draining {
		return false
	}
	_, borrowed := sh.loans()
	return (sh.calls+borrowed == 0 || sh.mayLend()) && !sh.deferring.busy || sh.s.now >= sh.drainBy().Add(cutGrace)
}

func (sh *shard) drainBy() when.Instant {
	by := sh.drainFrom.Add(sh.s.cfg.DrainTimeout)
	if sh.s.leaving() {
		return min(by, sh.s.tenure.leaveBy.Add(-leaveGrace))
	}
	return by
}

// watchDrain cuts off what outlasts the drain time-out.
func (sh *shard) watchDrain() {
	if sh.phase != draining {
		return
	}
	if sh.s.await(sh.drainFrom.Add(lendAfter)); sh.s.await(sh.drainBy()) {
		sh.io.CutSends()
		sh.s.await(sh.drainBy().Add(cutGrace))
	}
}

// close forgets the shard. Errands that are still under way come back to find it closed.
func (sh *shard) close() {
	s := sh.s
	sh.phase = closed
	if sh.io.Close(); sh.lent.loans == nil {
		sh.io.EndSends()
	}
	for _, l := range sh.lanes {
		s.timers.Remove(&l.timer)
		l.queue.Close()
	}
	s.buffer.Pin(-deadSize(sh.saving.changes.Dead...))
	s.shards = slices.DeleteFunc(s.shards, func(other *shard) bool { return other == sh })
	s.cfg.Log.Debug("released a shard", "shard", sh.number)
}
