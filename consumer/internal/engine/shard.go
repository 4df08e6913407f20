package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/consumer/internal/quota"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
	"github.com/weir/weir/leaky"
)

// phase is a shard's stage with its owner. It only rises.
type phase uint8

const (
	loading    phase = iota // reading its state from the store
	recovering              // reading the messages that were open back from the inbox
	running
	draining // finishing what is in flight, before the lease is freed
	closed
)

// shard is a leased shard: a state machine over its inbox.
type shard struct {
	s      *session
	number int
	phase  phase
	// recovered says that the shard got as far as running, so that its state may be stored.
	recovered bool
	drainBy   instant

	// ctx ends when draining starts; sendCtx, when sends and appends are to be cut short.
	ctx, sendCtx    context.Context
	stop, stopSends context.CancelFunc

	lanes map[string]*lane
	count tallies
	// ready counts the lanes that wait for a slot; requests, the sends in flight.
	ready, requests int

	inbox
	parking
	deferring
	trimming
	journal journal

	// changed says that the next commit has to include the shard, with changes and the dirty lanes.
	changed bool
	changes store.ShardCommit
	dirty   []*lane
	stale   leaky.Queue[*lane]
	summary store.ShardSummary
	// taken counts the sets of changes that commits have taken; stored, those confirmed.
	taken, stored int64
}

func (s *session) openShard(number int) {
	sh := &shard{s: s, number: number, lanes: make(map[string]*lane)}
	sh.untrimmed = make(map[string]instant)
	sh.ctx, sh.stop = context.WithCancel(s.ctx)
	sh.sendCtx, sh.stopSends = context.WithCancel(s.ctx)
	s.shards, s.ordersStale = append(s.shards, sh), true
	s.Log.Debug("took a shard", "shard", number)
	s.running.Go(func() {
		if sh.recover() {
			sh.follow()
		}
	})
}

// part names one of the shard's jobs on the health board.
func (sh *shard) part(job string) string { return fmt.Sprintf("shard %d %s", sh.number, job) }

// lane returns the tenant's lane, which is new if it had none.
func (sh *shard) lane(tenant string) *lane {
	l := sh.lanes[tenant]
	if l == nil {
		meter, _ := quota.NewMeter(nil, sh.s.takeoverGap()) // no limits are always valid
		l = sh.addLane(tenant, meter)
	}
	return l
}

func (sh *shard) addLane(tenant string, meter quota.Meter) *lane {
	l := &lane{s: sh.s, shard: sh, tenant: tenant, meter: meter, activeAt: sh.s.now, waitingOn: store.WaitingOnNothing}
	l.window = openWindow
	l.setPolicy()
	sh.lanes[tenant] = l
	return l
}

// drain starts the hand-over: nothing new is read, sent or deferred.
func (sh *shard) drain() {
	if sh.phase >= draining {
		return
	}
	sh.phase, sh.drainBy = draining, sh.s.now.add(sh.s.DrainTimeout)
	sh.stop()
	for _, l := range sh.lanes {
		sh.s.slots.unready(l)
	}
}

// drained reports whether the shard can be released.
func (sh *shard) drained() bool {
	switch {
	case sh.phase != draining:
		return false
	case sh.requests == 0 && !sh.appending:
		return true
	case !sh.s.due(sh.drainBy):
		return false
	}
	sh.stopSends()
	return sh.s.due(sh.drainBy.add(time.Second)) // a sink may be slow to notice
}

// close forgets the shard. I/O that is still under way comes back to find it closed.
func (sh *shard) close() {
	s := sh.s
	sh.phase = closed
	sh.stop()
	sh.stopSends()
	for _, l := range sh.lanes {
		s.timers.remove(l)
		for part, bytes := range l.buffered {
			s.buffer.used[part] -= bytes
		}
	}
	s.Health.Forget(sh.part(""))
	s.Log.Debug("released a shard", "shard", sh.number)
}

// ask has the loop call f, and waits for its answer. It is false once the shard is draining.
func (sh *shard) ask(f func() bool) bool {
	answer := make(chan bool, 1)
	sh.s.post(func() { answer <- sh.phase < draining && f() })
	select {
	case ok := <-answer:
		return ok
	case <-sh.ctx.Done():
		return false
	}
}

// retry repeats a job beside the loop until it succeeds. It is false once the shard is draining.
func (sh *shard) retry(job string, try func(ctx context.Context) error) bool {
	for {
		ctx, cancel := context.WithTimeout(sh.ctx, ioTimeout)
		err := try(ctx)
		cancel()
		sh.s.report(sh.ctx, sh.part(job), err)
		if err == nil {
			return true
		}
		if !wait.For(sh.ctx, retryAfter) {
			return false
		}
	}
}

// summarize returns what other workers and operators see of the shard.
func (sh *shard) summarize() store.ShardSummary {
	summary := store.ShardSummary{
		InboxLog: sh.cursor.Log, InboxOffset: sh.cursor.Offset,
		Backlog: sh.count.backlog().count, Held: sh.count[held].count, Bytes: sh.count.total().bytes,
	}
	if sh.phase == running {
		summary.Stalled = sh.stalled()
		if !sh.s.sharedCap.binding(sh.s.now) {
			summary.Ready = int64(sh.ready)
		}
	}
	return summary
}

func cursorOf(summary store.ShardSummary) broker.Position {
	return broker.Position{Log: summary.InboxLog, Offset: summary.InboxOffset}
}
