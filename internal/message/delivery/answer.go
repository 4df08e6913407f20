package delivery

import (
	"context"
	"time"
)

// Answer is what a sink learned in one call, beside the error that it returns. The zero value says nothing.
type Answer struct {
	// Status is that of an HTTP answer, or 0.
	Status int
	// Body is the start of the answer, if receipts keep it. Cut says that there was more.
	Body []byte
	Cut  bool
	// Wait is how long the endpoint asked to be left alone, with a refusal of any kind.
	Wait time.Duration
	// Cost is what the delivered messages really cost together, if Settled.
	Cost    int64
	Settled bool
	// Unsent says that no byte of the request was written, so the endpoint cannot have counted it.
	Unsent bool
	// Presumed says that a rejection is only read from Status. An empty account gets the same one.
	Presumed bool
	// Gone says that the endpoint wants no more messages, so that its lane is to be paused.
	Gone bool
}

// Call is the context of one call of a sink.
type Call struct {
	context.Context //nolint:containedctx // it is a context
	Answer          Answer
}

type answerKey struct{}

// Value implements context.Context.
func (c *Call) Value(key any) any {
	if key == (answerKey{}) {
		return &c.Answer
	}
	return c.Context.Value(key)
}

// AnswerOf returns the answer for a sink to fill in before it returns. Outside a Call nobody reads it.
func AnswerOf(ctx context.Context) *Answer {
	if a, ok := ctx.Value(answerKey{}).(*Answer); ok {
		return a
	}
	return new(Answer)
}
