package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/delivery"
)

const (
	// failingAfter is how many messages in a row must fail before their lane counts as failing.
	failingAfter = 3
	// lastingFailure is the number of backoffs from which even quick probes share the slots of failing lanes.
	lastingFailure = 4
	// A failing lane's wait between probes doubles from the first to the last of these.
	firstBackoff, lastBackoff = 100 * time.Millisecond, 5 * time.Second
	// So does a message's wait between attempts.
	firstRetry, lastRetry = time.Second, time.Minute
	maxRetryAfter         = time.Hour
	// openWindow is above any concurrency and batch size.
	openWindow = 1 << 20
)

// errNotSent is the outcome of a send that Weir held back or cut short. It uses no attempt.
var errNotSent = errors.New("not sent")

// sinkState is how the sink has been treating a lane.
type sinkState struct {
	requests int
	inFlight tally
	// window bounds the requests in flight, or the size of a batch. A failure closes it to one
	// probe, and each delivery opens it by one, so that a recovering sink meets no stampede.
	window int
	// strikes counts the messages that have failed in a row; backoffs, the waits since the last delivery.
	strikes, backoffs int
	failedSlowly      bool
	// wave rises with each backoff. The failures of requests from before it do not add another.
	wave                           int
	notBefore, sentAt, deliveredAt instant
}

func (l *lane) failing() bool { return l.backoffs > 0 }

func (l *lane) maxRequests() int {
	if l.s.batchSink != nil {
		return 1
	}
	return min(l.window, l.policy.Concurrency)
}

// request is one call of the sink.
type request struct {
	items []*item
	bytes int64
	class slotClass
	wave  int
	// The rest is the outcome: err is that of the item after those delivered.
	delivered int
	err       error
	took      time.Duration
	panicked  bool
}

func (s *session) send(l *lane, items []*item) {
	s.slots.unready(l)
	req := &request{items: items, class: l.class, wave: l.wave}
	l.requests++
	l.shard.requests++
	l.sentAt = s.now
	l.markDirty()
	webhook := delivery.Webhook{URL: l.policy.URL, Secrets: l.policy.Secrets}
	batch := make([]delivery.Message, len(items))
	for i, it := range items {
		req.bytes += it.size
		batch[i] = it.msg.ForSink(it.attempts+1, webhook)
		if received := instant(it.msg.Received); it.run == nil && it.attempts == 0 && received > l.heldUpAt {
			s.Observer.Started(s.now.sub(received))
		}
	}
	s.slots.occupy(l, req, s.fairUnits(items))
	ctx := l.shard.sendCtx
	s.running.Go(func() {
		defer s.post(func() { l.answered(req) })
		s.callSink(ctx, batch, req)
	})
}

func (l *lane) answered(req *request) {
	l.s.slots.vacate(req)
	l.shard.requests--
	if l.shard.phase == closed {
		return
	}
	l.requests--
	for _, it := range req.items {
		it.sending = false
		l.inFlight.add(&it.entry, -1)
	}
	l.sending = slices.DeleteFunc(l.sending, func(it *item) bool { return !it.sending })
	if req.delivered > 0 {
		l.delivered(req)
	}
	for _, it := range req.items[req.delivered:] {
		l.putAside(it)
	}
	switch {
	case req.err == nil:
		l.s.Observer.Sent("delivered", req.took)
	case !errors.Is(req.err, errNotSent):
		l.s.Observer.Sent(l.failed(req, req.items[req.delivered]), req.took)
	}
	l.s.touch(l)
}

func (l *lane) delivered(req *request) {
	now := l.s.now
	for _, it := range req.items[:req.delivered] {
		l.uncommitted.Delivered++
		l.uncommitted.Cost += it.cost
		l.finish(it)
	}
	l.rate.add(now, int64(req.delivered))
	l.s.rate.add(now, int64(req.delivered))
	l.deliveredAt = now
	l.s.outage.delivered(l.s)
	if req.wave == l.wave {
		l.strikes, l.backoffs = 0, 0
		l.window = min(l.window+req.delivered, openWindow)
	}
	if l.pacer != nil {
		l.pacer.Delivered(now.time(), req.took, l.rate.perSecond(now))
	}
}

// failed acts on the sink's error for one message, and names the outcome.
func (l *lane) failed(req *request, it *item) string {
	l.lastError, l.lastErrorAt = req.err.Error(), l.s.now
	l.markDirty()
	var busy *delivery.BusyError
	var rejected *delivery.RejectedError
	switch {
	case req.panicked && len(req.items) > 1:
		// Any of them may be the cause. Smaller batches find which, and only that one uses attempts.
		l.uncommitted.Retried++
		l.window = 1
		return "failed"
	case errors.As(req.err, &rejected):
		it.attempts++
		l.bury(it, req.err.Error())
		return "rejected"
	case errors.As(req.err, &busy):
		l.uncommitted.Retried++
		l.backOff(req, min(busy.RetryAfter, maxRetryAfter))
		return "busy"
	}
	it.attempts++
	// A few bad messages coming due together say nothing about the endpoint.
	if it.attempts == 1 {
		l.strikes++
	}
	if l.failing() || l.strikes >= failingAfter || req.took >= l.s.SinkTimeout {
		l.backOff(req, 0)
	}
	if it.attempts >= l.s.MaxAttempts {
		l.bury(it, fmt.Sprintf("no attempts left: %v", req.err))
	} else {
		l.uncommitted.Retried++
		it.notBefore = l.s.now.add(backoff(firstRetry, lastRetry, it.attempts))
	}
	return "failed"
}

// backOff makes the lane wait, and then probe with one message.
func (l *lane) backOff(req *request, asked time.Duration) {
	now := l.s.now
	if asked > 0 {
		l.notBefore = max(l.notBefore, now.add(max(asked, firstBackoff)))
	}
	if req.wave != l.wave {
		return
	}
	if l.pacer != nil && !l.failing() {
		l.pacer.PushedBack(now.time(), l.rate.perSecond(now))
	}
	l.wave++
	l.backoffs++
	l.window, l.failedSlowly = 1, req.took >= time.Second
	if asked <= 0 {
		l.notBefore = max(l.notBefore, now.add(backoff(firstBackoff, lastBackoff, l.backoffs)))
	}
	l.s.outage.failed(l, req.err)
}

// backoff returns the nth wait, from 1, give or take a quarter.
func backoff(first, last time.Duration, n int) time.Duration {
	wait := min(first<<min(n-1, 20), last)
	return wait*3/4 + rand.N(wait/2)
}
