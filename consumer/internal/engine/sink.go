package engine

import (
	"fmt"
	"time"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

const (
	// warnEvery spaces the log lines about tenants whose messages the sink does not take.
	warnEvery = 10 * time.Second
	// A brisk sink has briskCalls in flight, and gets through all that the worker holds within turnover.
	briskCalls, turnover = 16, 10 * time.Second
)

// sinkState is how the sink has been treating the worker as a whole.
type sinkState struct {
	outage   retry.Outage
	warnedAt when.Instant
	account  *retry.Account
	// rate measures deliveries. keepsUp says that it would clear the held messages within turnover.
	rate    when.Rate
	keepsUp bool
	// shared says that lanes wait for the sink as a whole, and not just each for its own calls.
	shared bool
}

// watchSink runs at the start of each step.
func (s *session) watchSink() {
	if s.sink.outage.Abandoned(s.now, s.cfg.SinkTimeout) {
		s.endOutage()
	}
	s.watchAccount()
	// Few large messages fill the buffer, and must not make a slow sink look quick. So this counts
	// no fewer than the small ones that a quarter of it would take.
	least, held := s.buffer.Size(fifo.Open)/4/fifo.Overhead, int64(0)
	s.sink.shared = s.io.Batches()
	for _, sh := range s.shards {
		held += sh.books.Held().Count
		s.sink.shared = s.sink.shared || sh.ready > 0
	}
	s.sink.keepsUp = s.sink.rate.PerSecond(s.now)*turnover.Seconds() > float64(max(least, held))
}

// watchAccount wakes the lanes if the account's wait has become shorter, and has the other workers told of a change.
func (s *session) watchAccount() {
	shortened, news := s.sink.account.Watch(s.now)
	if shortened {
		for _, sh := range s.shards {
			sh.touchAll()
		}
	}
	s.commits.urgent = s.commits.urgent || news
}

// sharedAccount has the waits that the lane shares with other tenants'.
func (l *lane) sharedAccount() *retry.Account { return l.s.sink.account.Of(l.class) }

// sharesSink reports whether the lane sends to the pool's sink, and not to an endpoint of its own.
func (l *lane) sharesSink() bool { return l.policy.URL == "" }

// probesSink reports whether the lane's next call is one of the probes that a sink that is down gets few of.
func (l *lane) probesSink() bool {
	return l.endpoint.Failing() && l.sharesSink() && (l.endpoint.Suspect() || l.s.sink.outage.Down())
}

// sinkHoldsUntil is the end of the waits that the sink has caused the lane as a whole.
func (l *lane) sinkHoldsUntil() when.Instant {
	return max(l.endpoint.NotBefore(), l.sharedAccount().NotBefore())
}

// wake ends the waits that the lane's endpoint has caused.
func (l *lane) wake() {
	l.endpoint.Wake()
	l.queue.Hurry()
	l.markDirty()
	l.touch()
}

// backedOff makes the worker not ready if the sink is down, and not if one tenant's endpoint is.
func (l *lane) backedOff(err error) {
	s, tenant := l.s, l.tenant
	if s.now.Sub(s.sink.warnedAt) >= warnEvery {
		s.sink.warnedAt = s.now
		s.cfg.Log.Warn("the sink is not taking a tenant's messages", "tenant", tenant, "error", err)
	}
	if !l.sharesSink() {
		return
	}
	if down := s.sink.outage.Failed(s.now, tenant); down > 0 {
		s.cfg.Health.Report("sink", fmt.Errorf("nothing delivered for %s: %w", down.Round(time.Second), err))
	}
}

func (s *session) endOutage() {
	if s.sink.outage.End() {
		s.cfg.Health.Report("sink", nil)
	}
}

// brisk reports whether the sink is kept busy, and keeps the worker's memory turning over.
// Messages that only queue for it are then lag. Deferring them would add to the work of a worker
// that is already behind, so they stay, and the inbox is read as they go. While another
// tenant could have a slot, they must leave room to read its messages.
func (s *session) brisk() bool {
	return s.sink.keepsUp && s.slots.Used() >= min(briskCalls, s.cfg.Slots) && (s.sink.shared || !s.buffer.Above(fifo.Open, 1))
}

// lagging reports whether the lane waits for nothing but its share of a brisk sink.
func (l *lane) lagging() bool {
	s := l.s
	return (l.waitingOn == store.WaitingOnSlots || l.waitingOn == store.WaitingOnConcurrency || l.waitingOn == store.WaitingOnNothing) &&
		s.brisk() && l.clearsIn() < turnover && !l.capBinds()
}

// clearsIn is about how long the lane's own calls take for what it holds, if each finds a slot at once.
func (l *lane) clearsIn() time.Duration {
	var latest time.Duration
	if l.endpoint.Calls() > 0 {
		latest = l.s.now.Sub(l.endpoint.SentAt())
	}
	if l.s.io.Batches() {
		return latest
	}
	rounds := l.queue.HeldWaiting().Count/int64(max(l.maxCalls(), 1)) + 1
	return max(latest, l.latency.Value()) * time.Duration(rounds)
}
