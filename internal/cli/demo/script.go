package demo

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/wait"
)

// The story. At Limit a flood drains before the next begins.
const (
	// Limit is the messages per second that every tenant is allowed.
	Limit = 50
	// Flooder publishes FloodRate messages a second for FloodLength, once in each FloodEvery.
	Flooder     = "megacorp"
	FloodRate   = 600
	FloodLength = 20 * time.Second
	FloodEvery  = 5 * time.Minute
	// Refuser is the tenant whose endpoint refuses a few messages.
	Refuser = "hooli"
	// Length is how long the traffic lasts.
	Length = time.Hour

	tick = 50 * time.Millisecond
)

// tenant publishes rate messages a second during the first part of each FloodEvery.
type tenant struct {
	name   string
	rate   int64
	during time.Duration
}

var tenants = []tenant{
	{Flooder, FloodRate, FloodLength},
	{"acme", 20, FloodEvery},
	{"globex", 10, FloodEvery},
	{"initech", 2, FloodEvery},
	{Refuser, 4, FloodEvery},
}

// due returns how many messages the tenant has published by then.
func (t tenant) due(elapsed time.Duration) int64 {
	elapsed = min(elapsed, Length)
	active := elapsed/FloodEvery*t.during + min(elapsed%FloodEvery, t.during)
	return t.rate * active.Milliseconds() / 1000
}

// event is one message. Its number counts from 1 within the tenant; a user's own has 0.
type event struct {
	tenant string
	number int64
	body   []byte
}

// eventsBetween returns what is published after from, up to and including to.
func eventsBetween(from, to time.Duration) []event {
	var events []event
	for _, t := range tenants {
		for n := t.due(from) + 1; n <= t.due(to); n++ {
			events = append(events, event{t.name, n, fmt.Appendf(nil, `{"type":"order.created","customer":%q,"order":%d}`, t.name, n)})
		}
	}
	return events
}

// play publishes the story until it or ctx ends. What fails is not sent again, and after a stall
// it skips ahead, so that an outage is never followed by a flood of the demo's own making.
func play(ctx context.Context, out publisher, log *slog.Logger) {
	start := time.Now()
	for done := time.Duration(0); done < Length && wait.For(ctx, tick); {
		now := time.Since(start)
		err := out.publish(ctx, eventsBetween(max(done, now-5*time.Second), now))
		if done = now; err != nil && ctx.Err() == nil {
			log.Warn("cannot publish the demo's traffic", "error", err)
			wait.For(ctx, time.Second)
		}
	}
}
