package brokertest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/broker"
)

func (p pool) appendInbox(shard int, records ...string) {
	p.Helper()
	for _, record := range records {
		p.must(p.Inbox().Append(p.Context(), shard, []byte(record)))
	}
}

func (p pool) wantEntries(f *Feed[Entry], want ...string) []broker.Position {
	p.Helper()
	var at []broker.Position
	for i, e := range f.Take(len(want)) {
		if string(e.Record) != want[i] {
			p.Fatalf("got record %q, want %q", e.Record, want[i])
		}
		if i > 0 && (e.At.Log != at[0].Log || e.At.Offset <= at[i-1].Offset) {
			p.Fatalf("position %+v follows %+v", e.At, at[i-1])
		}
		at = append(at, e.At)
	}
	return at
}

func (p pool) wantFollowed(shard int, from broker.Position, want ...string) []broker.Position {
	p.Helper()
	f := Follow(p, p.Broker, shard, from)
	defer f.Stop()
	return p.wantEntries(f, want...)
}

func (p pool) wantUnread(shard int, from broker.Position, want int64) {
	p.Helper()
	Eventually(p, fmt.Sprintf("%d records are unread from %+v", want, from), func() bool {
		n, oldest, err := p.Inbox().Unread(p.Context(), shard, from)
		p.must(err)
		// A replica that is behind may miscount, but not whether there are any.
		if (n == 0) != (want == 0) || n > 0 && time.Since(oldest).Abs() > time.Hour {
			p.Fatalf("unread from %+v: %d since %v, want %d since about now", from, n, oldest, want)
		}
		return n == want
	})
}

// wantFetched takes "" for a record that is gone.
func (p pool) wantFetched(shard int, at []broker.Position, want ...string) {
	p.Helper()
	var offsets []int64
	for _, a := range at {
		offsets = append(offsets, a.Offset)
	}
	got, err := p.Inbox().Fetch(p.Context(), shard, offsets)
	p.must(err)
	if !slices.EqualFunc(got, want, func(g []byte, w string) bool { return string(g) == w && (g == nil) == (w == "") }) {
		p.Errorf("fetched %q, want %q", got, want)
	}
}

func inboxFollowsInOrder(p pool) {
	p.appendInbox(1, "a")
	p.appendInbox(2, "x")
	p.appendInbox(1, "b")
	other := p.open()
	one, empty := Follow(p, other, 1, broker.Position{}), Follow(p, other, Shards-1, broker.Position{})
	p.wantEntries(one, "a", "b")
	p.appendInbox(1, "c", "\x00\r\n")
	p.appendInbox(Shards-1, "y")
	p.wantEntries(one, "c", "\x00\r\n")
	p.wantEntries(empty, "y")

	refusal := errors.New("refused")
	err := p.Inbox().Follow(p.Context(), 2, broker.Position{}, func(broker.Position, []byte) error { return refusal })
	if !errors.Is(err, refusal) {
		p.Errorf("Follow returned %v, want the handler's error", err)
	}
}

func inboxStartsAtPosition(p pool) {
	p.wantUnread(0, broker.Position{}, 0)
	p.appendInbox(0, "a")
	p.appendInbox(1, "x")
	p.appendInbox(0, "b", "c")
	at := p.wantFollowed(0, broker.Position{}, "a", "b", "c")
	p.wantFollowed(0, at[1], "b", "c")
	p.wantFollowed(0, plus(at[0], 1), "b", "c")
	p.wantFollowed(0, inAnotherLog(at[2]), "a")
	p.wantFollowed(0, plus(at[2], 2), "a")

	p.wantUnread(0, broker.Position{}, 3)
	p.wantUnread(0, at[1], 2)
	p.wantUnread(0, plus(at[2], 1), 0)
	p.wantUnread(0, inAnotherLog(at[2]), 3)

	atEnd := Follow(p, p.Broker, 0, plus(at[2], 1))
	p.appendInbox(0, "d")
	p.wantEntries(atEnd, "d")
}

func inboxTrims(p pool) {
	p.appendInbox(1, "x")
	p.appendInbox(0, "a", "b", "c")
	at := p.wantFollowed(0, broker.Position{}, "a", "b", "c")
	for _, below := range []broker.Position{{}, {Log: at[0].Log}, {Log: at[0].Log, Offset: 1}} {
		if below.Offset <= at[0].Offset {
			p.must(p.Inbox().Trim(p.Context(), 0, below))
		}
	}
	for _, below := range []broker.Position{at[0], inAnotherLog(at[2]), plus(at[2], 2)} {
		p.must(p.Inbox().Trim(p.Context(), 0, below))
	}
	p.wantFetched(0, []broker.Position{at[2], at[0], at[1], plus(at[2], 100)}, "c", "a", "b", "")
	p.wantFetched(0, nil)

	p.must(p.Inbox().Trim(p.Context(), 0, at[1]))
	p.must(p.Inbox().Trim(p.Context(), 0, at[0]))
	p.wantFetched(0, at, "", "b", "c")
	p.wantFollowed(0, at[0], "b", "c")
	p.wantUnread(0, at[0], 2)

	p.must(p.Inbox().Trim(p.Context(), 0, plus(at[2], 1)))
	p.wantFetched(0, at, "", "", "")
	p.wantUnread(0, broker.Position{}, 0)
	p.wantFollowed(1, broker.Position{}, "x")
	p.appendInbox(0, "d")
	if next := p.wantFollowed(0, plus(at[2], 1), "d")[0]; next.Log != at[2].Log || next.Offset <= at[2].Offset {
		p.Errorf("position %+v follows %+v", next, at[2])
	}
}

func inboxTakesLargestRecord(p pool) {
	record := bytes.Repeat([]byte{7}, p.MaxRecord())
	p.appendInbox(0, "a", string(record), string(record), "b")
	got := Follow(p, p.Broker, 0, broker.Position{}).Take(4)
	fetched, err := p.Inbox().Fetch(p.Context(), 0, []int64{got[1].At.Offset, got[2].At.Offset})
	p.must(err)
	for _, r := range append(fetched, got[1].Record, got[2].Record) {
		if !bytes.Equal(r, record) {
			p.Errorf("got %d bytes, want %d", len(r), len(record))
		}
	}
}
