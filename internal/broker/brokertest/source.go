package brokertest

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/sinks"
)

// Numbered returns messages whose bodies count from from up to, and without, to.
func Numbered(from, to int) []message.Message {
	var messages []message.Message
	for i := from; i < to; i++ {
		messages = append(messages, message.Message{Body: []byte(strconv.Itoa(i))})
	}
	return messages
}

// WantNumbered takes what Numbered(from, to) made, and fails on anything else.
func WantNumbered(t testing.TB, f *Feed[message.Message], from, to int) []message.Message {
	t.Helper()
	got := f.Take(to - from)
	for i, m := range got {
		if string(m.Body) != strconv.Itoa(from+i) {
			t.Fatalf("got message %q, want %d", m.Body, from+i)
		}
		if i > 0 && (m.Origin.Offset <= got[i-1].Origin.Offset || m.Origin.Partition != got[0].Origin.Partition) {
			t.Fatalf("origin %+v follows %+v", m.Origin, got[i-1].Origin)
		}
	}
	return got
}

func (p pool) publish(from, to int) { p.fixture.Publish(p.T, Numbered(from, to)...) }

func sourceKeepsOrderAndContent(p pool) {
	p.publish(0, 2500)
	WaitForLag(p, p.Broker, 2500)
	feed := Read(p, p.Broker)
	first := WantNumbered(p, feed, 0, 2500)[0].Origin
	if first.Partition == "" || time.Since(time.Unix(0, first.Time)).Abs() > time.Hour {
		p.Errorf("origin is %+v, want a partition and the time of publishing", first)
	}
	WaitForLag(p, p.Broker, 0)

	body := []byte("\x00\xff\r\nbinary")
	p.fixture.Publish(p.T,
		message.Message{Body: body, Headers: []sinks.Header{{Name: "teNant", Value: []byte("a b")}}},
		message.Message{Headers: []sinks.Header{{Name: "Twice", Value: []byte("2")}, {Name: "Twice", Value: []byte("1")}}})
	got := feed.Take(2)
	if h := got[0].Headers; !bytes.Equal(got[0].Body, body) || len(h) != 1 || h[0].Name != "teNant" || string(h[0].Value) != "a b" {
		p.Errorf("got %+v", got[0])
	}
	if h := got[1].Headers; len(got[1].Body) != 0 || len(h) != 2 || string(h[0].Value) != "2" || string(h[1].Value) != "1" {
		p.Errorf("got %+v", got[1])
	}
	WaitForLag(p, p.Broker, 0)
}

func sourceLeavesNoHole(p pool) {
	refusal := errors.New("refused")
	p.publish(0, 20)
	failed := ReadThen(p, p.Broker, func(context.Context) error { return refusal })
	first := failed.Take(1)[0]
	if err := failed.Wait(); !errors.Is(err, refusal) {
		p.Fatalf("Read returned %v, want the handler's error", err)
	}
	p.publish(20, 40)
	again := WantNumbered(p, Read(p, p.open()), 0, 40)[0]
	if again.Origin != first.Origin {
		p.Errorf("origin changed between reads, from %+v to %+v", first.Origin, again.Origin)
	}
}

func sourceAcknowledgesAfterHandle(p pool) {
	p.publish(0, 5)
	blocked := ReadThen(p, p.Broker, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	blocked.Take(1)
	p.publish(5, 10)
	WaitForLag(p, p.Broker, 10)
	blocked.Stop()
	WantNumbered(p, Read(p, p.Broker), 0, 10)
	WaitForLag(p, p.Broker, 0)
}

func sourceIsSharedOrHandedOver(p pool) {
	first := Read(p, p.Broker)
	p.publish(0, 10)
	WantNumbered(p, first, 0, 10)
	WaitForLag(p, p.Broker, 0)
	if p.Source().Leased() {
		first.Stop()
	}
	second := Read(p, p.open())
	first.Stop()
	p.publish(10, 20)
	WantNumbered(p, second, 10, 20)
}

func sourceRewinds(p pool) {
	readAll := func(from int) []message.Message {
		b := p.fixture.Open(p.T)
		defer b.Close()
		feed := Read(p, b)
		defer feed.Stop()
		got := WantNumbered(p, feed, from, 6)
		WaitForLag(p, b, 0)
		return got
	}
	p.publish(0, 3)
	// Some brokers stamp in whole milliseconds.
	later := time.Now().Add(5 * time.Millisecond)
	Eventually(p, "the clock has moved", func() bool { return time.Now().After(later) })
	p.publish(3, 6)
	got := readAll(0)

	p.must(p.Rewind(p.Context(), time.Unix(0, got[3].Origin.Time)))
	readAll(3)
	p.must(p.Rewind(p.Context(), time.Time{}))
	readAll(0)
	p.must(p.Rewind(p.Context(), time.Now().Add(time.Millisecond)))
	WaitForLag(p, p.Broker, 0)
}

func deleteSparesSource(p pool) {
	p.must(p.Check(p.Context()))
	p.publish(0, 3)
	p.appendInbox(0, "old")
	tenant := tenantsOf(0, 1)[0]
	_, offsets := p.appendDelay(0, records(1, tenant))
	p.must(p.Delete(p.Context()))
	p.must(p.Delete(p.Context()))

	p.Broker = p.open()
	p.must(p.Check(p.Context()))
	p.wantUnread(0, broker.Position{}, 0)
	p.wantDelayed(0, tenant, offsets, make([]broker.Record, 1))
	WantNumbered(p, Read(p, p.Broker), 0, 3)
}
