package natsbroker

import (
	"context"
	"errors"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/weir/weir/internal/broker/brokertest"
)

// echo is a responder that answers when the test says so.
type echo struct {
	*site
	b        *Broker
	requests *nats.Subscription
}

func startEcho(t *testing.T) *echo {
	e := &echo{site: plainSite(t)}
	e.b = e.open()
	e.listen()
	return e
}

func (e *echo) listen() {
	var err error
	e.requests, err = e.js.Conn().SubscribeSync("echo")
	e.must(errors.Join(err, e.js.Conn().Flush()))
}

// exchange runs a pipeline of one request, which respond deals with. It returns that request and the answer.
func (e *echo) exchange(ctx context.Context, respond func(request *nats.Msg)) (request *nats.Msg, answer string, err error) {
	done := make(chan error)
	go func() {
		done <- e.b.run(ctx, pipeline{
			requests: 1, window: 1,
			request: func(int) *nats.Msg { return &nats.Msg{Subject: "echo"} },
			reply:   func(_ int, msg *nats.Msg) (bool, error) { answer = string(msg.Data); return true, nil },
		})
	}()
	request, err = e.requests.NextMsg(patience)
	e.must(err)
	respond(request)
	err = <-done
	return request, answer, err
}

// wantOwnAnswer answers the earlier requests once more, and then a new one, which it returns.
func (e *echo) wantOwnAnswer(earlier ...*nats.Msg) *nats.Msg {
	e.Helper()
	request, answer, err := e.exchange(e.Context(), func(request *nats.Msg) {
		for _, old := range earlier {
			e.must(old.Respond([]byte("late")))
		}
		e.must(request.Respond([]byte("own")))
	})
	if answer != "own" || err != nil {
		e.Fatalf("got the answer %q: %v", answer, err)
	}
	return request
}

func mailboxOf(request *nats.Msg) string { return request.Reply[:len(nats.NewInbox())] }

func TestMailboxIsReusedAndTakesNoEarlierAnswer(t *testing.T) {
	e := startEcho(t)
	first := e.wantOwnAnswer()
	if second := e.wantOwnAnswer(first); mailboxOf(second) != mailboxOf(first) {
		t.Errorf("the replies went to %s and then %s", first.Reply, second.Reply)
	}
}

func TestMailboxWithAnOpenRequestIsClosed(t *testing.T) {
	e := startEcho(t)
	before := e.b.conn.NumSubscriptions()
	ctx, cancel := context.WithCancel(t.Context())
	abandoned, _, err := e.exchange(ctx, func(*nats.Msg) { cancel() })
	if after := e.b.conn.NumSubscriptions(); !errors.Is(err, context.Canceled) || after != before {
		t.Errorf("got %v and %d subscriptions, want %d", err, after, before)
	}
	e.wantOwnAnswer(abandoned)
}

func TestSpareMailboxDoesNotReportAnOldOutage(t *testing.T) {
	e := startEcho(t)
	e.wantOwnAnswer()
	e.js.Conn().Close()
	e.server.Restart()
	brokertest.Eventually(t, "the broker is back", func() bool { return e.b.conn.Stats().Reconnects > 0 && e.b.Check(t.Context()) == nil })
	e.js = e.server.JetStream(t)
	e.listen()
	e.wantOwnAnswer()
}
