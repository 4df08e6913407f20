package sinks

import (
	"context"
	"errors"
	"os"
)

func busy(err error) error { return &BusyError{Err: err} }

func rejected(err error) error { return &RejectedError{Err: err} }

func isRejected(err error) bool {
	_, ok := errors.AsType[*RejectedError](err)
	return ok
}

// isTimeout reports whether err says that the caller stopped waiting for an answer.
func isTimeout(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		errors.Is(err, os.ErrDeadlineExceeded)
}
