package simulation

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

var (
	errDead       = errors.New("the process is dead")
	errLost       = errors.New("the call was lost")
	errUnanswered = errors.New("the answer was lost")
	errHang       = errors.New("the call never returns")
	errPanic      = errors.New("the sink panics")
	errCutOff     = errors.New("the store is out of reach")
)

// worker is one run of the engine, and the faults that befall it as a process.
type worker struct {
	pool   *pool
	name   string
	health *health.Board
	cancel context.CancelFunc
	exited chan struct{}
	err    error
	// dead ends at a crash. From then on nothing the engine does has any effect.
	dead   context.Context
	kill   context.CancelFunc
	diedAt atomic.Pointer[time.Time]

	mu sync.Mutex
	// frozen is closed at the thaw.
	frozen chan struct{}
	// cutOffUntil is when the worker can reach the store again.
	cutOffUntil time.Time
	// armed strikes at the I/O step that brings fuse to zero.
	armed func()
	fuse  int
	// troubles are the spans in which the worker may have failed to store what it had delivered.
	troubles []span
	// lent has the IDs of the messages that it has listed as loans.
	lent map[string]bool
	// loaded has the times at which it asked for a shard's rows, as a new owner does.
	loaded []time.Time
	// following counts the readers of each shard's inbox.
	following map[int]int
}

type span struct{ from, to time.Time }

func (w *worker) troubled(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.troubles = append(w.troubles, span{time.Now(), time.Now().Add(d)})
}

func (w *worker) stop() {
	w.pool.note("%s stops", w.name)
	w.cancel()
	<-w.exited
}

func (w *worker) crash() {
	w.pool.note("%s crashes", w.name)
	w.troubled(time.Hour)
	w.diedAt.CompareAndSwap(nil, new(time.Now()))
	w.kill()
	w.thaw()
	w.cancel()
}

func (w *worker) freeze(d time.Duration) {
	w.pool.note("%s freezes for %s", w.name, d)
	w.troubled(d)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.frozen == nil {
		w.frozen = make(chan struct{})
		time.AfterFunc(d, w.thaw)
	}
}

func (w *worker) thaw() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.frozen != nil {
		close(w.frozen)
		w.frozen = nil
	}
}

func (w *worker) cutOff(d time.Duration) {
	w.pool.note("%s cannot reach the store for %s", w.name, d)
	w.troubled(d)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cutOffUntil = time.Now().Add(d)
}

// arm has a fault strike just before or after one of the next I/O calls.
func (w *worker) arm(steps int, fault func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.armed, w.fuse = fault, steps
}

// step is a point at which the worker can crash or freeze. It fails if the worker is dead.
func (w *worker) step() error {
	w.mu.Lock()
	var fault func()
	if w.fuse--; w.fuse <= 0 {
		fault, w.armed = w.armed, nil
	}
	w.mu.Unlock()
	if fault != nil {
		fault()
	}
	w.mu.Lock()
	frozen := w.frozen
	w.mu.Unlock()
	if frozen != nil {
		<-frozen
	}
	if w.dead.Err() != nil {
		return errDead
	}
	return nil
}

// call does I/O over a network that is slow, and may lose the call or its answer, or deliver it late.
func call[T any](ctx context.Context, w *worker, name string, do func(ctx context.Context) (T, error)) (T, error) {
	var none T
	p := w.pool
	if err := w.step(); err != nil {
		return none, err
	}
	time.Sleep(p.upTo(2 * time.Millisecond))
	p.mu.Lock()
	fault, broken := p.random.Float64()/p.faultRate, p.broken[name]
	p.calls[name]++
	p.mu.Unlock()
	if fault < 1 {
		p.note("%s: %s goes wrong (%.2f)", w.name, name, fault)
	}
	switch {
	case fault < 0.05 || errors.Is(broken, errHang):
		select {
		case <-ctx.Done():
			return none, ctx.Err()
		case <-w.dead.Done():
			return none, errDead
		}
	case fault < 0.35 || broken != nil:
		return none, errLost
	case fault < 0.65:
		p.running.Go(func() {
			time.Sleep(p.upTo(2 * p.engine.Info.TTL))
			_, _ = do(context.Background())
		})
		return none, errLost
	}
	result, err := do(ctx)
	time.Sleep(p.upTo(2 * time.Millisecond))
	if stepErr := w.step(); stepErr != nil {
		return none, stepErr
	}
	if fault < 1 {
		return none, errUnanswered
	}
	return result, err
}

func callOnly(ctx context.Context, w *worker, name string, do func(ctx context.Context) error) error {
	_, err := call(ctx, w, name, func(ctx context.Context) (struct{}, error) { return struct{}{}, do(ctx) })
	return err
}

// The engine's loop calls Sent, so a freeze stops the loop itself there.
func (w *worker) Sent(string, time.Duration)              { _ = w.step() }
func (w *worker) Started(time.Duration)                   {}
func (w *worker) Committed(time.Duration, store.Counters) {}

// workerLog drops what a dead worker says.
type workerLog struct{ *worker }

func (l workerLog) Write(line []byte) (int, error) {
	if l.dead.Err() != nil {
		return len(line), nil
	}
	return l.pool.Write(line)
}

// request is one message reaching the sink.
type request struct {
	id, attempt  int
	tenant, key  string
	class        string
	at, answered time.Time
	accepted     bool
	// unanswered says that the sink took the message, and the worker heard an error. unclear
	// says that the error named no message of the batch.
	unanswered, unclear bool
	// leads says that it is the first of its call.
	leads bool
	// busy is set, or rejected, if the sink said that. skipped says that it chose not to send it.
	busy              *sinks.BusyError
	rejected, skipped bool
	// answer is what the sink said beside its error.
	err    error
	answer delivery.Answer
	worker *worker
}

// reply is an error of the pool's answer that has the sink fill in an Answer, and return err. That may be nil.
type reply struct {
	err error
	delivery.Answer
}

func (r reply) Error() string { return fmt.Sprint(r.err) }

type sink struct{ w *worker }

type batchSink struct{ sink }

func (s sink) Send(ctx context.Context, m sinks.Message) error {
	_, err := batchSink{s}.SendBatch(ctx, []sinks.Message{m})
	return err
}

func (s batchSink) SendBatch(ctx context.Context, batch []sinks.Message) (delivered int, err error) {
	p := s.w.pool
	// Sends that start at one instant get here in any order, so a crash at that instant lets them all land.
	if s.w.dead.Err() != nil && time.Now().After(*s.w.diedAt.Load()) {
		return 0, errDead
	}
	var latency time.Duration
	var cost int64
	p.mu.Lock()
	first := len(p.requests)
	for i := 0; i < len(batch) && err == nil; i++ {
		m := &batch[i]
		latency, err = p.answer(m)
		r, detailed := errors.AsType[reply](err)
		if detailed {
			err = r.err
		}
		if err == nil {
			delivered++
		}
		// One answer is for the whole batch. It has the cost of all that were delivered, if any of them settled.
		answer := delivery.AnswerOf(ctx)
		settled := answer.Settled || r.Settled
		if r.Settled {
			cost += r.Cost
		} else if err == nil {
			cost += m.Cost
		}
		*answer = r.Answer
		answer.Cost, answer.Settled = cost, settled
		busy, _ := errors.AsType[*sinks.BusyError](err)
		_, rejected := errors.AsType[*sinks.RejectedError](err)
		p.requests = append(p.requests, request{
			id: idOf(m.Body), attempt: m.Attempt, tenant: m.Tenant, class: m.Class, key: m.IdempotencyKey, worker: s.w, at: time.Now(), leads: i == 0,
			accepted: latency < p.engine.SinkTimeout && (err == nil || errors.Is(err, errUnanswered)), unanswered: errors.Is(err, errUnanswered),
			busy: busy, rejected: rejected, skipped: errors.Is(err, delivery.ErrSkip), err: err, answer: r.Answer,
		})
	}
	last := len(p.requests)
	for i := first; i < last; i++ {
		p.requests[i].answered = time.Now().Add(latency)
		if errors.Is(err, errPanic) && len(batch) > 1 { // a panic does not say how far it got
			p.requests[i].unanswered, p.requests[i].unclear = true, true
		}
	}
	p.mu.Unlock()

	timer := time.NewTimer(latency)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
		delivered, err = 0, ctx.Err()
		p.mu.Lock()
		for i := first; i < last; i++ {
			p.requests[i].unanswered, p.requests[i].answered = true, time.Now()
		}
		p.mu.Unlock()
	}
	if stepErr := s.w.step(); stepErr != nil {
		return 0, stepErr
	}
	if errors.Is(err, errPanic) {
		panic(err)
	}
	return delivered, err
}
