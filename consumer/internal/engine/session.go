package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

const (
	// ioTimeout bounds a call of the broker or the store, so that a silent connection is given up.
	ioTimeout = 15 * time.Second
	// retryAfter is the pause after such a call has failed.
	retryAfter = 500 * time.Millisecond
	// leaveGrace is how long a stopping worker tries to commit once its drain time-out has passed.
	leaveGrace = 5 * time.Second
	// stepWork bounds the events, timers or sends of one step, so that none starves the others.
	stepWork = 1024
)

// session is a worker from joining the pool until it leaves or is fenced.
type session struct {
	Config
	id    store.WorkerID
	clock *clock
	// now is read at each step and each send, and never goes back.
	now instant
	// alarm is the earliest time that anything but a lane has asked for in this step.
	alarm instant
	// batchSink is the sink, if it takes batches.
	batchSink delivery.BatchSink

	ctx     context.Context
	events  chan func()
	running sync.WaitGroup
	// ended stops the loop, with err.
	ended bool
	err   error
	// leaveBy is set once the worker is stopping.
	leaveBy instant

	rules        policy.Set
	rulesVersion int64
	rulesExpire  instant
	polling      bool
	// ordersStale asks for a poll although the version has not risen.
	ordersStale bool
	orders      map[int64]*order

	shards    []*shard
	leases    leases
	commits   commits
	gate      gate
	lead      lead
	timers    laneHeap
	slots     slots
	buffer    buffer
	reads     reads
	pages     pages
	sharedCap sharedCap
	outage    outage
	rate      rateMeter
	// touched are the lanes to review before the next send.
	touched []*lane
	// checkDebt is the work of the last check that steps have yet to pay for.
	checkDebt int
}

func newSession(cfg Config, id store.WorkerID, view store.View) *session {
	s := &session{
		Config: cfg, id: id, clock: newClock(id, view),
		events: make(chan func(), stepWork),
		orders: make(map[int64]*order),
		timers: laneHeap{slot: timerSlot},
		buffer: newBuffer(cfg.Buffer),
	}
	s.slots.size, s.slots.room = cfg.Slots, s.buffer.size[openPart]
	s.now = s.clock.now()
	s.gate.clock = s.clock
	s.batchSink, _ = cfg.Sink.(delivery.BatchSink)
	return s
}

// run is the loop. When stop ends it drains, commits and leaves.
func (s *session) run(stop context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	s.ctx = ctx
	defer func() {
		cancel()
		s.running.Wait()
		s.Health.Forget("")
		s.Health.Note(joining, "not in the pool")
	}()
	s.Log.Info("joined the pool", "worker", s.id)
	s.startBackground()
	timer := time.NewTimer(0)
	defer timer.Stop()
	stopped := stop.Done()
	for !s.ended {
		select {
		case event := <-s.events:
			s.tick()
			event()
		case <-timer.C:
			s.tick()
		case <-stopped:
			stopped = nil
			s.tick()
			s.leave()
		}
		for n := min(len(s.events), stepWork); n > 0; n-- {
			(<-s.events)()
		}
		if !s.ended {
			timer.Reset(s.step().sub(s.clock.now()))
			s.check()
		}
	}
	return s.err
}

func (s *session) tick() { s.now = max(s.now, s.clock.now()) }

// step does whatever can be done now, and returns when it is next needed.
func (s *session) step() instant {
	s.alarm = s.now.add(time.Second)
	if s.due(s.rulesExpire) {
		s.setRules(nil, s.rulesVersion)
	}
	s.watchLease()
	for n := 0; n < stepWork && s.timers.Len() > 0 && s.timers.first().wakeAt <= s.now; n++ {
		l := s.timers.first()
		s.timers.remove(l)
		s.touch(l)
	}
	for _, sh := range s.shards {
		sh.admit()
	}
	s.reviewTouched()
	s.dispatch()
	s.startReads()
	s.startPaging()
	for _, sh := range s.shards {
		sh.startAppend()
	}
	s.startExchange()
	s.startCommit()
	if s.leaveBy != 0 && s.due(s.leaveBy) {
		s.end(errors.New("stopped without a last commit: the leases will expire, and some messages will be delivered again"))
	}
	switch {
	case len(s.touched) > 0 || s.ended:
		return s.now
	case s.timers.Len() > 0:
		return min(s.alarm, s.timers.first().wakeAt)
	}
	return s.alarm
}

// due reports whether t has come. If not, the loop will step again by then.
func (s *session) due(t instant) bool {
	if t > s.now {
		s.alarm = min(s.alarm, t)
	}
	return t <= s.now
}

func (s *session) touch(l *lane) {
	if !l.touched {
		l.touched = true
		s.touched = append(s.touched, l)
	}
}

func (s *session) reviewTouched() {
	for i := 0; i < len(s.touched); i++ {
		l := s.touched[i]
		s.touched[i], l.touched = nil, false
		if l.shard.phase < closed && !l.evicted {
			l.review()
		}
	}
	s.touched = s.touched[:0]
}

func (s *session) leave() {
	s.Log.Info("stopping")
	s.Health.Note("stopping", "handing over")
	s.leaveBy = s.now.add(s.DrainTimeout + leaveGrace)
	s.stopIntake()
	for _, sh := range s.shards {
		sh.drain()
	}
	s.commits.urgent = true
}

func (s *session) end(err error) { s.ended, s.err = true, err }

// post has the loop call event, unless the session ends first.
func (s *session) post(event func()) {
	select {
	case s.events <- event:
	case <-s.ctx.Done():
	}
}

// spawn does I/O beside the loop, within ioTimeout. The loop then calls what work returned.
func (s *session) spawn(ctx context.Context, work func(ctx context.Context) (then func())) {
	s.running.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, ioTimeout)
		defer cancel()
		s.post(work(ctx))
	})
}

// report puts the outcome of I/O on the health board, unless it was cancelled on purpose.
// I/O that is needed is tried again, so a problem that is not reported again has gone with the need.
func (s *session) report(ctx context.Context, part string, err error) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.Health.ReportFor(part, err, ioTimeout+5*time.Second)
	}
}

// stream runs a reader that returns only when it fails. An idle one shows that it works by lasting.
func (s *session) stream(ctx context.Context, part string, read func() error) {
	working := time.AfterFunc(2*retryAfter, func() { s.report(ctx, part, nil) })
	err := read()
	working.Stop()
	s.report(ctx, part, err)
}
