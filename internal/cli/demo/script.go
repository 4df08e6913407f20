package demo

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/wait"
)

const (
	// Length is how long the traffic lasts.
	Length = time.Hour
	// round is how often a scenario's floods come again.
	round = 5 * time.Minute

	tick = 50 * time.Millisecond
)

// flow is a tenant that publishes rate messages a second during the first part of each round.
type flow struct {
	tenant string
	rate   int64
	during time.Duration
	// body is a format with one number.
	body string
}

// due returns how many messages the flow has published by then.
func (f flow) due(elapsed time.Duration) int64 {
	elapsed = min(elapsed, Length)
	active := elapsed/round*f.during + min(elapsed%round, f.during)
	return f.rate * active.Milliseconds() / 1000
}

// event is one message. Its number counts from 1 within its flow; a user's own has 0.
type event struct {
	tenant string
	number int64
	body   []byte
}

// eventsBetween returns what is published after from, up to and including to.
func (s *Scenario) eventsBetween(from, to time.Duration) []event {
	var events []event
	for _, f := range s.flows {
		for n := f.due(from) + 1; n <= f.due(to); n++ {
			events = append(events, event{f.tenant, n, fmt.Appendf(nil, f.body, n)})
		}
	}
	return events
}

// play publishes the story until it or ctx ends. What fails is not sent again, and after a stall
// it skips ahead, so that an outage is never followed by a flood of the demo's own making.
func (s *Scenario) play(ctx context.Context, out publisher, log *slog.Logger) {
	start := time.Now()
	for done := time.Duration(0); done < Length && wait.For(ctx, tick); {
		now := time.Since(start)
		err := out.publish(ctx, s.eventsBetween(max(done, now-5*time.Second), now))
		if done = now; err != nil && ctx.Err() == nil {
			log.Warn("cannot publish the demo's traffic", "error", err)
			wait.For(ctx, time.Second)
		}
	}
}
