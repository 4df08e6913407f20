package errand

import (
	"context"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

// mixedMessages is how many go in one call, so that the sink can work while the loop finds more.
const mixedMessages = 128

// single is a batch of one message. To its lane it is a call like any other.
type single struct {
	message *delivery.Message
	then    func(*Outcome)
}

// mix has the message share a call with others of its shard, which are cut off together.
func (sh *Shard) mix(s single) {
	if sh.singles = append(sh.singles, s); len(sh.singles) == mixedMessages {
		sh.Flush()
	}
}

// Flush starts the sends that have waited to share a call.
func (sh *Shard) Flush() {
	if r, ctx, singles := sh.r, sh.sendCtx, sh.singles; len(singles) > 0 {
		sh.singles = nil
		r.start(func() { r.callMixed(ctx, singles) })
	}
}

// callMixed is callSink for a sink of Weir's own, which does not panic.
func (r *Runner) callMixed(parent context.Context, singles []single) {
	messages, outcomes := make([]delivery.Message, len(singles)), make([]Outcome, len(singles))
	for i, s := range singles {
		r.cfg.Extract.Identify(s.message)
		messages[i] = *s.message
	}
	end := func(i int, out Outcome) {
		then := singles[i].then
		// One message that gets no answer must not keep the others in memory.
		outcomes[i], singles[i], messages[i] = out, single{}, delivery.Message{}
		r.post(func() { then(&outcomes[i]) })
	}
	if !r.gate.leased() {
		for i := range singles {
			end(i, Outcome{Err: ErrNotSent, Answer: delivery.Answer{Unsent: true}})
		}
		return
	}
	timed, cancel := context.WithTimeout(parent, r.cfg.SinkTimeout)
	defer cancel()
	ctx, start := &delivery.Call{Context: timed}, time.Now()
	r.mixedSink.SendMixed(ctx, messages, func(i int, err error) {
		out := Outcome{Err: err, Took: time.Since(start), Answer: ctx.Answer}
		if ctx.Answer = (delivery.Answer{}); err == nil {
			out.Delivered = 1
		} else if parent.Err() != nil {
			out.Err = ErrNotSent
		}
		end(i, out)
	})
}
