package errand

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

// ErrNotSent is the outcome of a send that Weir held back or cut short.
var ErrNotSent = errors.New("the worker cut the call off")

// Outcome is how a call of the sink ended.
type Outcome struct {
	// Err is that of the message after those delivered.
	Delivered int
	Err       error
	Panicked  bool
	Took      time.Duration
	Answer    delivery.Answer
}

// Send calls the sink once. The batch is one message, unless the sink takes batches. Flush must follow.
func (sh *Shard) Send(batch []delivery.Message, then func(*Outcome)) {
	r, ctx := sh.r, sh.sendCtx
	if r.mixedSink != nil && len(batch) == 1 {
		sh.mix(single{&batch[0], then})
		return
	}
	r.start(func() {
		out := new(Outcome)
		defer r.post(func() { then(out) })
		r.callSink(ctx, batch, out)
	})
}

func (r *Runner) start(call func()) {
	select {
	case r.calls <- call:
	default:
		r.running.Add(1)
		go r.keepCalling(call)
	}
}

// keepCalling stays for further calls, which then need not grow a new stack.
func (r *Runner) keepCalling(first func()) {
	defer r.running.Done()
	first()
	for next := range r.calls {
		next()
	}
}

// callSink sets the outcome, however the sink returns: it is the user's code, and may panic or
// end its goroutine.
func (r *Runner) callSink(parent context.Context, batch []delivery.Message, out *Outcome) {
	for i := range batch {
		r.cfg.Extract.Identify(&batch[i])
	}
	// The process may have been frozen since the loop looked.
	if !r.gate.leased() {
		out.Err, out.Answer.Unsent = ErrNotSent, true
		return
	}
	timed, cancel := context.WithTimeout(parent, r.cfg.SinkTimeout)
	defer cancel()
	ctx := &delivery.Call{Context: timed}
	start := time.Now()
	out.Panicked = true
	defer func() {
		if out.Took, out.Answer = time.Since(start), ctx.Answer; out.Panicked {
			out.Err = fmt.Errorf("the sink panicked: %v", recover())
			r.cfg.Log.Error("the sink panicked", "tenant", batch[0].Tenant, "error", out.Err, "stack", string(debug.Stack()))
		}
	}()
	var delivered int
	var err error
	if r.batchSink != nil {
		delivered, err = r.batchSink.SendBatch(ctx, batch)
	} else if err = r.cfg.Sink.Send(ctx, batch[0]); err == nil {
		delivered = 1
	}
	switch {
	case delivered >= len(batch):
		err = nil
	case parent.Err() != nil:
		err = ErrNotSent
	case err == nil:
		err = errors.New("the sink took part of a batch and gave no error")
	default:
		_ = err.Error() // an error's methods are the user's code too
	}
	out.Delivered, out.Err, out.Panicked = min(max(delivered, 0), len(batch)), err, false
}
