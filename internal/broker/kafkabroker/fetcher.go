package kafkabroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/weir/weir/internal/wait"
)

const (
	// responseBytes bounds one fetch of several partitions, and heldBytes stops new fetches while
	// that much waits for handlers. So memory does not follow the number of partitions.
	responseBytes = 4 << 20
	heldBytes     = 16 << 20
	// A record ends a poll at once, but only if its partition is in that poll. So a poll that
	// leaves out a busy partition is short.
	longPoll, shortPoll = 500 * time.Millisecond, 5 * time.Millisecond
	// refetchAfter is how long a partition rests after an error.
	refetchAfter = 200 * time.Millisecond
)

// fetcher fills the intakes' queues, with one fetch in flight per leader.
type fetcher struct {
	*source
	intakes []*intake
	handled chan delivery
	fetched chan poll
	busy    map[int32]bool
	held    int
}

// poll is one fetch from one leader.
type poll struct {
	leader  int32
	intakes []*intake
	wants   []want
	wait    time.Duration

	chunks map[partition]chunk
	// After an error: how the topics stand now, if a broker said, and what the partitions that
	// were out of range hold.
	layout  layout
	extents map[partition]extent
}

func newFetcher(s *source, intakes []*intake) *fetcher {
	return &fetcher{
		source: s, intakes: intakes, busy: map[int32]bool{},
		handled: make(chan delivery, queueDepth*len(intakes)), fetched: make(chan poll, len(intakes)),
	}
}

func (f *fetcher) run(ctx context.Context) error {
	var polls sync.WaitGroup
	defer polls.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tick := time.NewTicker(refetchAfter)
	defer tick.Stop()
	for {
		for _, p := range f.plan() {
			polls.Go(func() { f.fetched <- f.send(ctx, p) })
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
		case d := <-f.handled:
			d.in.queued--
			f.held -= d.size
		case p := <-f.fetched:
			if err := f.receive(p); err != nil {
				return err
			}
		}
	}
}

// plan returns the polls to start now.
func (f *fetcher) plan() []poll {
	if f.held >= heldBytes {
		return nil
	}
	var polls []poll
	now := time.Now()
	for id, led := range groupBy(f.intakes, func(in *intake) int32 { return in.leader }) {
		if f.busy[id] {
			continue
		}
		// A broker serves partitions in order until the response is full, so they take turns at the front.
		slices.SortStableFunc(led, func(a, b *intake) int { return a.served.Compare(b.served) })
		p := poll{leader: id, wait: longPoll}
		for _, in := range led {
			if in.fetching || in.queued == queueDepth || now.Before(in.retryAt) {
				p.wait = min(p.wait, max(shortPoll, now.Sub(in.served)/4))
				continue
			}
			in.fetching = true
			p.intakes, p.wants = append(p.intakes, in), append(p.wants, want{in.partition, in.offset})
		}
		if len(p.intakes) > 0 {
			f.busy[id] = true
			polls = append(polls, p)
		}
	}
	return polls
}

// send runs beside the fetcher, and must not touch the intakes.
func (f *fetcher) send(ctx context.Context, p poll) poll {
	asked := time.Now()
	chunks, err := f.cluster.fetch(ctx, toBroker(p.leader), fetchRequest(p.wants, chunkBytes, responseBytes, p.wait))
	p.chunks = make(map[partition]chunk, len(p.wants))
	var outOfRange []partition
	failed, advanced := false, false
	for _, w := range p.wants {
		ch := chunks[w.partition]
		if err != nil {
			ch.err = err
		}
		if errors.Is(ch.err, kafka.OffsetOutOfRange) {
			outOfRange = append(outOfRange, w.partition)
		}
		p.chunks[w.partition], failed, advanced = ch, failed || ch.err != nil, advanced || ch.next > w.offset
	}
	// If these fail too, the partitions keep their error and are fetched again.
	if len(outOfRange) > 0 {
		p.extents, _ = f.cluster.extents(ctx, outOfRange...)
	}
	if failed {
		p.layout, _ = f.cluster.describeOnce(ctx, f.topics)
	} else if !advanced {
		wait.For(ctx, min(p.wait, retryPause)-time.Since(asked)) // a broker that answers at once must not make this spin
	}
	return p
}

func (f *fetcher) receive(p poll) error {
	delete(f.busy, p.leader)
	for _, in := range p.intakes {
		in.fetching = false
		ch := p.chunks[in.partition]
		f.stalls.note(in.task, ch.err)
		switch {
		case errors.Is(ch.err, errUnreadable):
			return &readError{fmt.Errorf("%s: %w", in.task, ch.err)}
		case ch.err != nil:
			if err := f.recover(in, p); err != nil {
				return err
			}
		case ch.next > in.offset:
			in.queue <- delivery{chunk: ch, in: in, from: in.offset}
			in.offset, in.placed, in.served = ch.next, true, time.Now()
			in.queued++
			f.held += ch.size
		}
	}
	return nil
}

// recover prepares the next fetch of a partition whose last one failed.
func (f *fetcher) recover(in *intake, p poll) error {
	in.served = time.Now()
	in.retryAt = in.served.Add(refetchAfter)
	if p.layout == nil {
		return nil
	}
	if info, ok := p.layout[in.topic]; ok && info.id != in.topicID {
		return errTopicsChanged
	}
	if id := p.layout.leaderOf(in.partition).id; id != in.leader {
		in.leader, in.retryAt = id, time.Time{}
	}
	held, ok := p.extents[in.partition]
	if !ok || in.offset >= held.start && in.offset <= held.end || in.queued == queueDepth {
		return nil
	}
	switch {
	case !in.placed:
	case in.offset < held.start:
		f.log.Error("offset out of range: Kafka deleted messages before Weir read them; raise the topic's retention",
			"partition", in.String(), "offset", in.offset, "start", held.start, "lost", held.start-in.offset)
	default:
		f.log.Error("offset out of range: the partition ends before the group's offset; reading it again from its start",
			"partition", in.String(), "offset", in.offset, "start", held.start, "end", held.end)
	}
	// An empty delivery moves the committed offset too, behind what is still queued.
	in.queue <- delivery{chunk: chunk{next: held.start}, in: in}
	in.offset, in.placed, in.retryAt = held.start, true, time.Time{}
	in.queued++
	return nil
}
