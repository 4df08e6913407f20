// Package wait lets time pass in loops that must stop with their context.
package wait

import (
	"context"
	"time"
)

// For waits for d, and reports whether ctx is still live.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
