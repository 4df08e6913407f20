package coalesce

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

// slowStore takes a second for each write, and rejects any that holds "bad".
type slowStore struct{ stored [][]string }

func (s *slowStore) write(ctx context.Context, _ int, items []string, begin func()) error {
	begin()
	select {
	case <-time.After(time.Second):
	case <-ctx.Done():
		return ctx.Err()
	}
	if slices.Contains(items, "bad") {
		return &delivery.RejectedError{Err: errors.New("bad")}
	}
	s.stored = append(s.stored, items)
	return nil
}

func outcome(err error) string {
	switch {
	case err == nil:
		return "delivered"
	case errors.As(err, new(*delivery.BusyError)):
		return "busy"
	case errors.As(err, new(*delivery.RejectedError)):
		return "rejected"
	}
	return "attempt"
}

func TestCoalescer(t *testing.T) {
	type call struct {
		item    string
		timeout time.Duration
		outcome string
	}
	const long, short = time.Hour, time.Second / 2
	tests := map[string]struct {
		calls []call
		want  [][]string
	}{
		"callers that arrive during a write share the next, up to its size": {
			[]call{{"a", long, "delivered"}, {"b", long, "delivered"}, {"c", long, "delivered"}, {"d", long, "delivered"}, {"e", long, "delivered"}},
			[][]string{{"a"}, {"b", "c", "d"}, {"e"}},
		},
		"a bad item fails only its caller": {
			[]call{{"a", long, "delivered"}, {"b", long, "delivered"}, {"bad", long, "rejected"}, {"c", long, "delivered"}},
			[][]string{{"a"}, {"b"}, {"c"}},
		},
		"a caller that gives up in the queue is never written": {
			[]call{{"a", long, "delivered"}, {"b", short, "busy"}, {"c", long, "delivered"}},
			[][]string{{"a"}, {"c"}},
		},
		"a write goes on while one caller waits": {
			[]call{{"a", long, "delivered"}, {"b", time.Second + short, "attempt"}, {"c", long, "delivered"}},
			[][]string{{"a"}, {"b", "c"}},
		},
		"a write ends with its last caller": {[]call{{"a", short, "attempt"}, {"b", long, "delivered"}}, [][]string{{"b"}}},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var store slowStore
				c := New(1, 3, store.write)
				results := make([]chan error, len(test.calls))
				for i, call := range test.calls {
					ctx, cancel := context.WithTimeout(t.Context(), call.timeout)
					defer cancel()
					results[i] = make(chan error)
					go func() { results[i] <- c.Submit(ctx, 0, []string{call.item}, 1) }()
					synctest.Wait()
				}
				for i, call := range test.calls {
					if got := outcome(<-results[i]); got != call.outcome {
						t.Errorf("%s: the outcome is %s, want %s", call.item, got, call.outcome)
					}
				}
				synctest.Wait()
				if !slices.EqualFunc(store.stored, test.want, slices.Equal) || len(c.queues) != 0 {
					t.Errorf("stored %q with %d keys left, want %q", store.stored, len(c.queues), test.want)
				}
			})
		})
	}
}
