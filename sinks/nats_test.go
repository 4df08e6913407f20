package sinks

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/subject"
	"github.com/weir/weir/internal/testkit/natstest"
)

type natsRig struct {
	t      testing.TB
	server *natstest.Server
	stream jetstream.Stream
	sink   *natsSink
}

func startNATS(t testing.TB, configure func(*jetstream.StreamConfig)) natsRig {
	server := natstest.Start(t)
	js := server.JetStream(t)
	config := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.*"}}
	if configure != nil {
		configure(&config)
	}
	return natsRig{t, server, must(js.CreateStream(t.Context(), config)), must(NewNATS(js, "out.{tenant}")).(*natsSink)}
}

func allowAtomic(c *jetstream.StreamConfig) { c.AllowAtomicPublish = true }

func (r natsRig) stored() (all []*jetstream.RawStreamMsg) {
	for seq := range must(r.stream.Info(r.t.Context())).State.LastSeq {
		all = append(all, must(r.stream.GetMsg(r.t.Context(), seq+1)))
	}
	return all
}

func (r natsRig) fixture() fixture {
	return fixture{
		sink:   r.sink,
		poison: func(m *Message) { m.Body = make([]byte, r.sink.js.Conn().MaxPayload()+1) },
		takeDown: func() {
			r.server.Stop()
			waitFor(r.t, "the disconnection", func() bool { return !r.sink.js.Conn().IsConnected() })
		},
		arrivals: func() (all []arrival) {
			for _, m := range r.stored() {
				tenant := must(subject.Tenant(strings.TrimPrefix(m.Subject, "out.")))
				all = append(all, arrival{tenant, m.Header.Get("Idempotency-Key"), m.Header.Get("Traceparent"), m.Data})
			}
			return all
		},
	}
}

func natsFixture(t testing.TB) fixture       { return startNATS(t, nil).fixture() }
func atomicNATSFixture(t testing.TB) fixture { return startNATS(t, allowAtomic).unlinked().fixture() }

// unlinked has the sink treat the stream like a replicated one.
func (r natsRig) unlinked() natsRig {
	can := r.sink.abilities(r.t.Context())
	can.link = false
	r.sink.streams.found.Store(&can)
	return r
}

func TestNATSHeaders(t *testing.T) {
	r := startNATS(t, nil)
	batch := numbered("a b", 2)
	for i := range batch {
		m := &batch[i]
		m.Subject, m.Topic, m.Key, m.Body = "", "orders", []byte("k\x00"), nil
		m.Class = "ad 1"
		m.Headers = []Header{
			{Name: "Nats-Msg-Id", Value: []byte("same")}, {Name: "Nats-Expected-Stream", Value: []byte("IN")}, {Name: "Nats-Sequence", Value: []byte("9")},
			{Name: "Status", Value: []byte("404")}, {Name: "Weir-Tenant", Value: []byte("evil")}, {Name: "twice", Value: []byte("1")}, {Name: "twice", Value: []byte("2")},
			{Name: "a:b", Value: []byte("1")}, {Name: "Lines", Value: []byte("1\r\n2")},
		}
	}
	mustDeliver(t, r.sink, batch...)
	want := nats.Header{
		"Nats-Msg-Id": {batch[1].ID}, "Idempotency-Key": {batch[1].IdempotencyKey}, "Weir-Tenant": {"a%20b"},
		"Weir-Class": {"ad%201"}, "Weir-Key": {"k%00"}, "Weir-Null-Body": {"true"}, "twice": {"1", "2"},
		"Weir-Original-Nats-Msg-Id": {"same"}, "Weir-Original-Nats-Expected-Stream": {"IN"},
		"Weir-Original-Nats-Sequence": {"9"}, "Weir-Original-Status": {"404"}, "Weir-Original-Weir-Tenant": {"evil"},
		"Weir-Encoded-a%3Ab": {"1"}, "Weir-Encoded-Lines": {"1%0D%0A2"},
	}
	stored := r.stored()
	if len(stored) != 2 {
		t.Fatalf("%d messages stored, want 2", len(stored))
	}
	if diff := cmp.Diff(want, stored[1].Header); diff != "" {
		t.Error(diff)
	}
}

func TestNATSDeliversAMessageThatOnlyJustFits(t *testing.T) {
	for _, limit := range []int32{1 << 20, 4096} {
		r := startNATS(t, func(c *jetstream.StreamConfig) { c.MaxMsgSize = limit })
		m := one()
		m.Headers = []Header{{Name: "Own", Value: []byte("1")}, {Name: "Nats-Msg-Id", Value: []byte("1")}}
		m.Body = make([]byte, int(limit)-len("NATS/1.0\r\nOwn: 1\r\nNats-Msg-Id: 1\r\n\r\n")-1)
		mustDeliver(t, r.sink, m)
		if stored := r.stored(); len(stored) != 1 || len(stored[0].Data) != len(m.Body) || stored[0].Header.Get("Own") != "1" {
			t.Errorf("limit %d: the message is not stored once with its own header", limit)
		}
		m.Body = make([]byte, limit+1)
		wantOutcome(t, r.sink.Send(t.Context(), m), "rejected")
	}
}

func TestNATSAtomicBatchAndItsRepeat(t *testing.T) {
	r := startNATS(t, allowAtomic).unlinked()
	batch := numbered("acme", 200)
	mustDeliver(t, r.sink, batch[:70]...)
	if got := r.stored()[69].Header.Get("Nats-Batch-Commit"); got != "1" {
		t.Errorf("the batch was not atomic")
	}
	mustDeliver(t, r.sink, batch[:100]...) // as after a lost answer

	config := r.stream.CachedInfo().Config
	config.AllowAtomicPublish = false
	must(r.sink.js.UpdateStream(t.Context(), config))
	mustDeliver(t, r.sink, batch[90:]...)
	wantArrivals(t, r.fixture().arrivals(), "acme", batch)
}

func TestNATSAtomicBatchOnACluster(t *testing.T) {
	js := natstest.StartCluster(t, 3)[0].JetStream(t)
	config := jetstream.StreamConfig{Name: "OUT", Subjects: []string{"out.*"}, Replicas: 3, AllowAtomicPublish: true}
	r := natsRig{t: t, stream: must(js.CreateStream(t.Context(), config)), sink: must(NewNATS(js, "out.{tenant}")).(*natsSink)}
	batch := numbered("acme", 70)
	waitFor(t, "the stream's subjects to reach every server", func() bool { return r.sink.Send(t.Context(), batch[0]) == nil })
	mustDeliver(t, r.sink, batch[1:]...)
	if got := r.stored()[69].Header.Get("Nats-Batch-Commit"); got != "1" {
		t.Errorf("the batch was not atomic")
	}
	wantArrivals(t, r.fixture().arrivals(), "acme", batch)
}

func TestNATSFullStreamIsBusy(t *testing.T) {
	for _, atomic := range []bool{false, true} {
		r := startNATS(t, func(c *jetstream.StreamConfig) {
			c.MaxMsgs, c.Discard, c.AllowAtomicPublish = 5, jetstream.DiscardNew, atomic
		})
		if atomic {
			r.unlinked()
		}
		batch := numbered("acme", 70)
		n, err := r.sink.SendBatch(t.Context(), batch)
		wantOutcome(t, err, "busy")
		if n != 5 {
			t.Errorf("delivered %d, want 5", n)
		}
		wantArrivals(t, r.fixture().arrivals(), "acme", batch[:5])
	}
}

func TestNATSLinkedMessagesDoNotOvertakeARefusedOne(t *testing.T) {
	r := startNATS(t, func(c *jetstream.StreamConfig) { c.MaxBytes, c.Discard = 200<<10, jetstream.DiscardNew })
	batch := numbered("acme", 300)
	batch[250].Body = make([]byte, 190<<10) // those after it would fit
	n, err := r.sink.SendBatch(t.Context(), batch)
	wantOutcome(t, err, "busy")
	if n != 250 || r.stored()[249].Header.Get(jetstream.ExpectedLastMsgIDHeader) != batch[248].ID {
		t.Errorf("delivered %d, want 250, linked", n)
	}
	wantArrivals(t, r.fixture().arrivals(), "acme", batch[:250])
}

func TestNATSLinksSurviveOtherPublishersAndRepeats(t *testing.T) {
	r := startNATS(t, nil)
	ours, theirs := numbered("acme", 1000), numbered("other", 1000)
	r.trusting()
	mustDeliver(t, r.sink, ours[:100]...)
	other, done := must(NewNATS(r.server.JetStream(t), "out.{tenant}")), make(chan error)
	go func() {
		_, err := other.SendBatch(t.Context(), theirs)
		done <- err
	}()
	mustDeliver(t, r.sink, ours[50:]...)
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	arrivals := r.fixture().arrivals()
	wantArrivals(t, arrivals, "acme", ours)
	wantArrivals(t, arrivals, "other", theirs)
}

// trusting has the sink's links hold for long enough that its next step is silent.
func (r natsRig) trusting() { mustDeliver(r.t, r.sink, numbered("earlier", 1000)...) }

func TestNATSAsksForFewRepliesOnlyWhereARepeatIsDropped(t *testing.T) {
	for window, most := range map[time.Duration]uint64{2 * time.Minute: 40, time.Second: 1000} {
		r := startNATS(t, func(c *jetstream.StreamConfig) { c.Duplicates = window })
		r.trusting()
		batch, before := numbered("acme", 1000), r.sink.js.Conn().Stats().InMsgs
		mustDeliver(t, r.sink, batch...)
		if replies := r.sink.js.Conn().Stats().InMsgs - before; replies > most || replies < most/10 || most == 1000 && replies < most {
			t.Errorf("with a duplicate window of %s, 1,000 messages took %d replies; want about %d", window, replies, most)
		}
		wantArrivals(t, r.fixture().arrivals(), "acme", batch)
	}
}

func TestNATSSilentStepReportsTheMessageThatIsRefused(t *testing.T) {
	for name, size := range map[string]int{"by the stream": 2000, "by the client": 2 << 20} {
		t.Run(name, func(t *testing.T) {
			r := startNATS(t, func(c *jetstream.StreamConfig) { c.MaxMsgSize = 1000 })
			r.trusting()
			batch := numbered("acme", 30)
			batch[20].Body = make([]byte, size)
			n, err := r.sink.SendBatch(t.Context(), batch)
			if wantOutcome(t, err, "rejected"); n != 20 {
				t.Errorf("delivered %d, want 20", n)
			}
			wantArrivals(t, r.fixture().arrivals(), "acme", batch[:20])
		})
	}
}

// After a crash, a message that was refused comes again with one after it that is the stream's last.
func TestNATSSilentStepIsNotFooledByAnEarlierDelivery(t *testing.T) {
	r := startNATS(t, func(c *jetstream.StreamConfig) { c.MaxMsgSize = 1000 })
	r.trusting()
	batch := numbered("acme", 10)
	batch[1].Body = make([]byte, 2000)
	mustDeliver(t, r.sink, batch[0], batch[2])
	n, err := r.sink.SendBatch(t.Context(), batch)
	if wantOutcome(t, err, "rejected"); n != 1 {
		t.Errorf("delivered %d, want 1", n)
	}
}

func TestNATSWithoutAStream(t *testing.T) {
	js := natstest.Start(t).JetStream(t)
	sink := must(NewNATS(js, "nowhere"))
	wantOutcome(t, sink.Send(t.Context(), one()), "busy")
	if got := js.Conn().Stats().OutMsgs; got != 1 {
		t.Errorf("%d publishes, want 1", got)
	}
	must(js.Conn().SubscribeSync("nowhere")) // a listener that never answers
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	wantOutcome(t, sink.Send(ctx, one()), "attempt")
}

func TestNATSSubjects(t *testing.T) {
	r := startNATS(t, nil)
	for _, bad := range []string{"", "out.>", "out.*", "out..x", "out.", "a b", "out.{team}", strings.Repeat("x", 5000)} {
		if _, err := NewNATS(r.sink.js, bad); err == nil {
			t.Errorf("subject %.20q was accepted", bad)
		}
	}
	wantOutcome(t, r.sink.Send(t.Context(), numbered(strings.Repeat(".", 2000), 1)[0]), "rejected")
	mustDeliver(t, r.sink, one())
}

// A republished message keeps its headers, on which the stream that takes the copy would act.
func TestNATSRepublishedCopyIsWhole(t *testing.T) {
	for name, replicated := range map[string]bool{"one replica": false, "as if replicated": true} {
		t.Run(name, func(t *testing.T) {
			r := startNATS(t, func(c *jetstream.StreamConfig) {
				c.AllowAtomicPublish, c.RePublish = true, &jetstream.RePublish{Source: "out.*", Destination: "copy.{{wildcard(1)}}"}
			})
			if replicated {
				r.unlinked()
			}
			copied := must(r.sink.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "COPY", Subjects: []string{"copy.*"}}))
			mustDeliver(t, r.sink, numbered("acme", 300)...)
			must(r.sink.js.Publish(t.Context(), "out.end", nil))
			waitFor(t, "the last copy", func() bool {
				_, err := copied.GetLastMsgForSubject(t.Context(), "copy.end")
				return err == nil
			})
			if got := must(copied.Info(t.Context())).State.Msgs - 1; got != 300 {
				t.Errorf("the copy kept %d of 300", got)
			}
			for _, m := range r.stored() {
				if m.Header.Get(jetstream.ExpectedLastMsgIDHeader)+m.Header.Get("Nats-Batch-Id") != "" {
					t.Fatalf("message %d is stored with the headers %v", m.Sequence, m.Header)
				}
			}
		})
	}
}

func TestNATSOnACallersConnection(t *testing.T) {
	r := startNATS(t, nil)
	conn := r.server.JetStream(t, nats.ReconnectBufSize(nats.DefaultReconnectBufSize)).Conn()
	r.sink = must(NewNATS(must(jetstream.New(conn)), "out.{tenant}")).(*natsSink)
	batch := numbered("acme", 2)
	mustDeliver(t, r.sink, batch[0])
	r.fixture().takeDown()
	wantOutcome(t, r.sink.Send(t.Context(), batch[1]), "busy")
	if buffered := must(conn.Buffered()); buffered != 0 {
		t.Errorf("%d bytes would be sent after the reconnect", buffered)
	}
	if err := r.sink.Close(); err != nil || conn.NumSubscriptions() != 0 || conn.IsClosed() {
		t.Errorf("Close returned %v, and left the connection %v with %d subscriptions", err, conn.Status(), conn.NumSubscriptions())
	}
}

func TestNATSTenantsThatGetNoAnswerHoldUpNoOther(t *testing.T) {
	r := startNATS(t, func(c *jetstream.StreamConfig) { c.Subjects = []string{"out.earlier", "out.acme"} })
	mustDeliver(t, r.sink, numbered("earlier", 20_000)...) // until steps are at their longest
	conn := r.sink.js.Conn()
	unanswered := must(conn.SubscribeSync("out.silent"))
	ctx, giveUp := context.WithCancel(t.Context())
	var stuck sync.WaitGroup
	for range maxInFlight / maxLinked {
		stuck.Go(func() {
			if n, err := r.sink.SendBatch(ctx, numbered("silent", maxLinked)); n > 0 || err == nil {
				t.Errorf("delivered %d without an answer: %v", n, err)
			}
		})
	}
	defer stuck.Wait()
	defer giveUp()
	for range maxInFlight {
		must(unanswered.NextMsg(time.Minute))
	}
	patient, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	if n, err := r.sink.SendBatch(patient, numbered("acme", 100)); n != 100 {
		t.Errorf("delivered %d of 100: %v", n, err)
	}
}

func TestNATSMixedMessagesEndApart(t *testing.T) {
	const limit = 4096
	r := startNATS(t, func(c *jetstream.StreamConfig) {
		c.Subjects, c.MaxMsgSize = []string{"out.acme", "out.fits", "out.large"}, limit
	})
	must(r.sink.js.Conn().SubscribeSync("out.silent"))
	cases := []struct {
		tenant, outcome string
		size            int
		unsent          bool
	}{
		{tenant: "silent", outcome: "attempt"},
		{tenant: strings.Repeat(".", 2000), outcome: "rejected", unsent: true},
		{tenant: "streamless", outcome: "busy"},
		{tenant: "large", size: limit + 1, outcome: "rejected"},
		{tenant: "fits", size: limit - 64, outcome: "delivered"},
		{tenant: "acme", outcome: "delivered"},
	}
	var messages []Message
	for _, c := range cases {
		m := numbered(c.tenant, 1)[0]
		m.Body = make([]byte, c.size)
		messages = append(messages, m)
	}
	patient, giveUp := context.WithTimeout(t.Context(), time.Minute)
	defer giveUp()
	call, ended := &delivery.Call{Context: patient}, map[int]int{}
	r.sink.SendMixed(call, messages, func(i int, err error) {
		wantOutcome(t, err, cases[i].outcome)
		if call.Answer.Unsent != cases[i].unsent {
			t.Errorf("%.20s is unsent: %t", cases[i].tenant, call.Answer.Unsent)
		}
		call.Answer = delivery.Answer{}
		if ended[i]++; len(ended) == len(cases)-1 {
			if patient.Err() != nil {
				t.Error("the others waited for the one that gets no answer")
			}
			giveUp()
		}
	})
	for i, c := range cases {
		if ended[i] != 1 {
			t.Errorf("%.20s ended %d times", c.tenant, ended[i])
		}
	}
	if stored := r.stored(); len(stored) != 2 || stored[0].Subject != "out.acme" || len(stored[1].Data) != limit-64 {
		t.Errorf("%d messages are stored, want that of acme and the one that fits", len(stored))
	}
}
