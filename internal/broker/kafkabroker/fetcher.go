package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/broker/kafkawire"
	"github.com/weir/weir/internal/wait"
)

const (
	// queueDepth is the chunk being handled, and the next.
	queueDepth = 2
	// responseBytes bounds one fetch of several partitions.
	responseBytes = 4 << 20
	// A record ends a poll at once, but only if its partition is in that poll. So a poll is
	// short while a partition that it leaves out may soon be ready, and is given up for one that
	// is ready after patientFor.
	longPoll, shortPoll = 5 * time.Second, 5 * time.Millisecond
	patientFor          = 250 * time.Millisecond
)

var errTopicsChanged = errors.New("topics or partitions have changed")

// fetcher follows any number of partitions with one fetch in flight for each broker.
// So neither connections nor requests follow the number of partitions.
type fetcher struct {
	cluster cluster
	rack    string
	stalls  *stalls
	// each is the bytes to fetch of a partition. No fetch starts while maxHeld wait for handlers.
	each, maxHeld int

	start   sync.Once
	stop    context.CancelFunc
	running sync.WaitGroup
	wake    chan struct{}

	mu         sync.Mutex
	feeds      map[partition]*feed
	polls      map[string]*poll     // by address
	restraints map[string]restraint // by address
	held       int
	joinedAt   time.Time
}

func newFetcher(c cluster, rack string, s *stalls, each, maxHeld int) *fetcher {
	return &fetcher{
		cluster: c, rack: rack, stalls: s, each: each, maxHeld: maxHeld, stop: func() {},
		wake: make(chan struct{}, 1), feeds: map[partition]*feed{}, polls: map[string]*poll{}, restraints: map[string]restraint{},
	}
}

// follow calls handle with what the partition holds from at on, until ctx ends, handle fails or
// the topic is no longer topicID. Other trouble is waited out, and shown in stalls.
func (f *fetcher) follow(ctx context.Context, p partition, topicID int64, at position, handle func(step) error) error {
	f.start.Do(f.run)
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	fd := &feed{partition: p, topicID: topicID, at: at, replica: -1, queue: make(chan step, queueDepth), end: end}
	f.change(func() {
		if earlier := f.feeds[p]; earlier != nil {
			earlier.end(fmt.Errorf("%q is followed anew", p))
		}
		f.feeds[p], f.joinedAt = fd, time.Now()
	})
	defer f.change(func() {
		if f.held -= fd.held; f.feeds[p] == fd {
			delete(f.feeds, p)
			f.stalls.note(fd.task(), nil)
		}
	})
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case s := <-fd.queue:
			if err := handle(s); err != nil {
				return err
			}
			f.change(func() { fd.queued, fd.held, f.held = fd.queued-1, fd.held-s.size, f.held-s.size })
		}
	}
}

// change edits the fetcher's state, and has it plan again.
func (f *fetcher) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *fetcher) run() {
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	f.running.Go(func() {
		for timer := time.NewTimer(0); ctx.Err() == nil; timer.Reset(f.plan(ctx)) {
			select {
			case <-ctx.Done():
			case <-f.wake:
			case <-timer.C:
			}
		}
	})
	// A leader that has gone silent fails no request in time, so only metadata tells of its successor.
	f.running.Go(func() {
		for wait.For(ctx, watchEvery) {
			f.mu.Lock()
			topics := slices.Collect(maps.Keys(byTopic(slices.Collect(maps.Keys(f.feeds)))))
			f.mu.Unlock()
			_, _ = f.cluster.Describe(ctx, layoutAge, topics...) // polls and Check report a cluster that does not answer
		}
	})
}

func (f *fetcher) close() {
	f.start.Do(func() {})
	f.stop()
	f.running.Wait()
}

// plan starts the polls that can start, ends those that are in the way, and says when to plan again.
func (f *fetcher) plan(ctx context.Context) time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, again := time.Now(), patientFor
	byAddress := map[string][]*feed{}
	for _, fd := range f.feeds {
		address := fd.route(f.cluster, now)
		byAddress[address] = append(byAddress[address], fd)
		p := f.polls[address]
		switch {
		case fd.poll != nil && fd.poll != p:
			fd.poll.cancel()
		case p != nil && fd.ready(now) && f.held < f.maxHeld && now.Sub(p.began) >= patientFor && p.wait-now.Sub(p.began) > patientFor:
			p.cancel()
		case fd.retryAt.After(now):
			again = min(again, fd.retryAt.Sub(now))
		}
	}
	for address, feeds := range byAddress {
		if f.polls[address] == nil && f.held < f.maxHeld {
			f.startPoll(ctx, address, feeds, now)
		}
	}
	return again
}

func (f *fetcher) startPoll(ctx context.Context, address string, feeds []*feed, now time.Time) {
	p := &poll{address: address, rack: f.rack, restraint: f.restraints[address], began: now, wait: longPoll}
	if since := now.Sub(f.joinedAt); since < patientFor {
		p.wait = max(shortPoll, since) // partitions join in a rush
	}
	// A broker serves partitions in order until the response is full, so they take turns at the front.
	slices.SortFunc(feeds, func(a, b *feed) int { return a.served.Compare(b.served) })
	for _, fd := range feeds {
		if !fd.ready(now) {
			p.wait = min(p.wait, max(shortPoll, now.Sub(fd.served)/4, fd.retryAt.Sub(now)))
			continue
		}
		if fd.poll = p; now.Before(fd.leaderUntil) {
			p.rack = "" // or the leader would only point to the replica again
		}
		p.feeds, p.wants = append(p.feeds, fd), append(p.wants, want{fd.partition, fd.at, fd.leader.Epoch})
	}
	if len(p.feeds) == 0 {
		return
	}
	ctx, p.cancel = context.WithCancel(ctx)
	f.polls[address] = p
	f.running.Go(func() {
		defer p.cancel()
		p.send(ctx, f.cluster, f.each)
		f.change(func() { f.receive(p) })
	})
}

func (f *fetcher) receive(p *poll) {
	delete(f.polls, p.address)
	f.restraints[p.address] = p.restraint
	for _, fd := range p.feeds {
		fd.poll = nil
		ch, answered := p.chunks[fd.partition]
		if !answered || f.feeds[fd.partition] != fd {
			continue
		}
		// A fetch names its topic by name only.
		if id := f.cluster.Last(fd.Topic).ID; id != 0 && id != fd.topicID {
			fd.end(fmt.Errorf("%w: %q was recreated", errTopicsChanged, fd.Topic))
			continue
		}
		f.stalls.note(fd.task(), ch.err)
		if s, ok := fd.take(ch, p); ok {
			fd.queue <- s
			fd.queued, fd.held, f.held = fd.queued+1, fd.held+s.size, f.held+s.size
		}
	}
}

// poll is one fetch from one broker.
type poll struct {
	address, rack string
	began         time.Time
	wait          time.Duration
	cancel        context.CancelFunc
	feeds         []*feed
	wants         []want
	// restraint is this poll's until it is answered, and then the next one's.
	restraint restraint

	// chunks is nil if the poll was given up. extents are of the partitions that were out of range.
	chunks  map[partition]chunk
	extents map[partition]extent
}

// send runs without the fetcher's lock, and must not touch the feeds.
func (p *poll) send(ctx context.Context, c cluster, each int) {
	req := fetchRequest(p.wants, each, p.restraint.of(responseBytes), p.wait)
	req.Rack = p.rack
	chunks, err := c.fetch(ctx, kafkawire.To(p.address, kafkawire.Poll), req)
	if err != nil && ctx.Err() != nil {
		return
	}
	p.chunks = make(map[partition]chunk, len(p.wants))
	var failed, outOfRange []partition
	news, throttled := false, false
	for _, w := range p.wants {
		ch := chunks[w.partition]
		if err != nil {
			ch.err = err
		}
		if isOutOfRange(ch.err) {
			outOfRange = append(outOfRange, w.partition)
		} else if ch.err != nil && !errors.Is(ch.err, errUnreadable) {
			failed = append(failed, w.partition)
		}
		p.chunks[w.partition], news = ch, news || ch.err != nil || ch.next.offset > w.offset || ch.replica >= 0 || ch.diverged != nil
		throttled = throttled || ch.throttled
	}
	if err == nil {
		p.restraint = p.restraint.after(throttled)
	}
	// If these fail too, the partitions keep their error and are fetched again.
	if len(outOfRange) > 0 {
		p.extents, _ = c.extents(ctx, outOfRange...)
	}
	if len(failed) > 0 {
		c.Forget(failed[0].Topic)
		_, _ = c.Describe(ctx, layoutAge, failed[0].Topic)
	}
	if !news {
		wait.For(ctx, min(p.wait, kafkawire.RetryPause)-time.Since(p.began)) // a broker that answers at once must not make this spin
	}
}
