package sinks

import (
	"context"
	"errors"
	"os"

	"github.com/weir/weir/internal/message/delivery"
)

// unsentError marks a failure that came before any byte was written.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// noteUnsent tells the worker of a call that wrote nothing, and passes its results on.
func noteUnsent(ctx context.Context, delivered int, err error) (int, error) {
	if _, unsent := errors.AsType[unsentError](err); unsent && delivered == 0 {
		delivery.AnswerOf(ctx).Unsent = true
	}
	return delivered, err
}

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
