package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

// callSink sets the request's outcome, however the sink returns: it is the user's code, and may
// panic or end its goroutine.
func (s *session) callSink(parent context.Context, batch []delivery.Message, req *request) {
	// The process may have been frozen since the loop looked.
	if !s.gate.leased(s.clock.now()) {
		req.err = errNotSent
		return
	}
	ctx, cancel := context.WithTimeout(parent, s.SinkTimeout)
	defer cancel()
	start := time.Now()
	req.panicked = true
	defer func() {
		if req.took = time.Since(start); req.panicked {
			req.err = fmt.Errorf("the sink panicked: %v", recover())
			s.Log.Error("the sink panicked", "tenant", batch[0].Tenant, "error", req.err, "stack", string(debug.Stack()))
		}
	}()
	var delivered int
	var err error
	if s.batchSink != nil {
		delivered, err = s.batchSink.SendBatch(ctx, batch)
	} else if err = s.Sink.Send(ctx, batch[0]); err == nil {
		delivered = 1
	}
	switch {
	case delivered >= len(batch):
		err = nil
	case parent.Err() != nil:
		err = errNotSent
	case err == nil:
		err = errors.New("the sink took part of a batch and gave no error")
	default:
		_ = err.Error() // an error's methods are the user's code too
	}
	req.delivered, req.err, req.panicked = min(max(delivered, 0), len(batch)), err, false
}
