package engine

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fair"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/ranked"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

// stepWork bounds the events, timers or sends of one step, so that none starves the others.
const stepWork = 1024

// leaveGrace is how long a stopping worker tries to commit once its drain time-out has passed.
const leaveGrace = 5 * time.Second

// session is a worker from joining the pool until it leaves or is fenced.
type session struct {
	cfg   Config
	id    store.WorkerID
	io    *errand.Runner
	clock *errand.Clock
	loop

	keeper *lease.Keeper
	tenure tenure
	rules  rules
	shards []*shard
	// admitsNext is the place of the shard whose turn it is to take a record from its inbox.
	admitsNext int
	// lenders are the released shards that have loans.
	lenders []*shard

	buffer   *fifo.Buffer
	slots    *fair.Slots[*lane]
	caps     caps
	sink     sinkState
	reads    reads
	pages    pages
	recalls  recalls
	room     room
	commits  commits
	receipts receipts
}

// loop is what a step works from.
type loop struct {
	// now is read at each step and each send, and never goes back. leased says that sends may start then.
	now    when.Instant
	leased bool
	// alarm is the earliest time that anything but a lane has asked for in this step.
	alarm when.Instant
	// timers has the lanes that sleep until a time; touched, those to review before the next send.
	timers  ranked.Heap[*lane]
	touched []*lane
	// ended stops the loop, with err.
	ended bool
	err   error
}

func newSession(ctx context.Context, cfg Config, id store.WorkerID, view store.View, asked time.Time) *session {
	s := &session{
		cfg: cfg, id: id, clock: errand.NewClock(id, view, asked, cfg.Now),
		keeper: lease.New(id, cfg.Info.TTL), buffer: fifo.NewBuffer(cfg.Buffer),
	}
	s.slots = fair.New[*lane](cfg.Slots, cfg.MaxCalls, s.buffer.Size(fifo.Open))
	s.sink.account = retry.NewAccount(id)
	s.sink.account.Hear(view.Workers)
	s.io = errand.New(ctx, errand.Config{
		Store: cfg.Store, Broker: cfg.Broker, Sink: cfg.Sink, Receipts: cfg.Receipts, Health: cfg.Health, Log: cfg.Log,
		Pool: cfg.Pool, Extract: cfg.Extract, Worker: id, Clock: s.clock,
		TTL: cfg.Info.TTL, SinkTimeout: cfg.SinkTimeout, DelayMaxBytes: cfg.DelayMaxBytes, Retention: cfg.Retention,
	})
	s.tick()
	return s
}

// run is the loop. When stop ends it drains, commits and leaves.
func (s *session) run(stop context.Context) error {
	defer func() {
		s.io.Close()
		s.cfg.Health.Forget("")
		s.cfg.Health.Note(joining, "not in the pool")
	}()
	s.cfg.Log.Info("joined the pool", "worker", s.id)
	s.io.Start()
	timer := time.NewTimer(0)
	defer timer.Stop()
	events, stopped, audit := s.io.Events(), stop.Done(), auditor{report: s.cfg.Check}
	for !s.ended {
		select {
		case event := <-events:
			s.tick()
			event()
		case <-timer.C:
			s.tick()
		case <-stopped:
			stopped = nil
			s.tick()
			s.leave()
		}
		for n := min(len(events), stepWork); n > 0; n-- {
			(<-events)()
		}
		if !s.ended {
			timer.Reset(s.step().Sub(s.clock.Read().Pool))
			audit.afterStep(s)
		}
	}
	return s.err
}

func (s *session) tick() {
	reading := s.clock.Read()
	s.now, s.leased = max(s.now, reading.Pool), s.keeper.Term().Holds(reading)
}

// step does whatever can be done now, and returns when it is next needed.
func (s *session) step() when.Instant {
	s.alarm = s.now.Add(time.Second)
	if s.await(s.rules.expire) {
		s.setRules(nil, s.rules.version)
	}
	s.watchLease()
	s.watchSink()
	for n := 0; n < stepWork && s.firstTimer() <= s.now; n++ {
		timer := s.timers.First()
		s.timers.Remove(timer)
		timer.Value.touch()
	}
	s.admit()
	s.reviewTouched()
	s.dispatch()
	for _, sh := range s.shards {
		sh.io.Flush()
	}
	s.watchAccount()
	s.startReads()
	s.startPaging()
	s.startRecalls()
	for _, sh := range s.shards {
		sh.startAppend()
		sh.watchDrain()
	}
	s.watchLoans()
	s.startExchange()
	s.startReceipts()
	s.startCommit()
	if s.leaving() && s.await(s.tenure.leaveBy) {
		s.end(errors.New("stopped without a last commit: the leases will expire, and some messages will be delivered again"))
	}
	if len(s.touched) > 0 || s.ended {
		return s.now
	}
	return min(s.alarm, s.firstTimer())
}

func (p *loop) firstTimer() when.Instant {
	if timer := p.timers.First(); timer != nil {
		return when.Instant(timer.Key().Minor)
	}
	return when.Never
}

// await has the loop step again by t, unless t has come.
func (p *loop) await(t when.Instant) (come bool) {
	if t > p.now {
		p.alarm = min(p.alarm, t)
	}
	return t <= p.now
}

func (p *loop) reviewTouched() {
	for i := 0; i < len(p.touched); i++ {
		l := p.touched[i]
		p.touched[i], l.listed.touched = nil, false
		if l.shard.phase < closed && !l.listed.evicted {
			l.review()
		}
	}
	p.touched = p.touched[:0]
}

func (p *loop) end(err error) { p.ended, p.err = true, err }
