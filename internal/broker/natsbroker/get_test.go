package natsbroker

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/broker/brokertest"
)

func offsetsFrom(first int64, n int) (offsets []int64) {
	for i := range int64(n) {
		offsets = append(offsets, first+i)
	}
	return offsets
}

// wantRead reads the records of tenant t0, of which only those listed last may be gone.
func (s *site) wantRead(b *Broker, offsets []int64, gone ...int64) []broker.Record {
	s.Helper()
	got, err := b.Delay().Read(s.Context(), 0, "t0", offsets)
	s.must(err)
	for i, record := range got {
		if (record.Envelope == nil) != slices.Contains(gone, offsets[i]) {
			s.Fatalf("record %d has an envelope of %d bytes; gone are %v", offsets[i], len(record.Envelope), gone)
		}
	}
	return got
}

func TestAdjacentRecordsAreReadInBatches(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	fill(s, b.Delay(), maxRun+minRun, 1)
	for adjacent, want := range map[int]uint64{minRun - 1: minRun - 1, minRun: 1, maxRun + minRun: 2} {
		before := b.conn.Stats().OutMsgs
		s.wantRead(b, offsetsFrom(1, adjacent))
		if got := b.conn.Stats().OutMsgs - before; got != want {
			t.Errorf("%d adjacent records took %d requests, want %d", adjacent, got, want)
		}
	}
}

func TestBatchPassesHolesAndItsByteLimit(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	records := make([]broker.Record, 3*minRun)
	for i := range records {
		records[i] = broker.Record{Tenant: "t0", Envelope: []byte{byte(i)}, Body: make([]byte, batchBytes/minRun)}
	}
	records[49].Tenant = "other"
	log, offsets, err := b.Delay().Append(t.Context(), 0, records)
	s.must(err)
	s.must(b.Delay().Trim(t.Context(), 0, "t0", broker.Position{Log: log, Offset: 3}))
	stream, err := s.js.Stream(t.Context(), "weir-p-delay")
	s.must(err)
	for _, offset := range []uint64{150, 300} {
		s.must(stream.DeleteMsg(t.Context(), offset))
	}
	for i, got := range s.wantRead(b, append(offsets, 301), 1, 2, 50, 150, 300, 301) {
		if got.Envelope != nil && got.Envelope[0] != byte(i) {
			t.Fatalf("record %d came back as %d", i, got.Envelope[0])
		}
	}
}

// readBehind makes another server, which has fewer records, answer b's direct gets while stale is positive.
func (s *site) readBehind(b *Broker, behind *site, stale *atomic.Int32) {
	front := s.js.Conn()
	b.api = "front."
	_, err := front.Subscribe("front.>", func(request *nats.Msg) {
		to := front
		if strings.Contains(request.Subject, "DIRECT.GET") && stale.Add(-1) >= 0 {
			to = behind.js.Conn()
		}
		reply := to.NewInbox()
		// A failure shows as a read that gets no answer.
		_, _ = to.Subscribe(reply, func(answer *nats.Msg) {
			_ = front.PublishMsg(&nats.Msg{Subject: request.Reply, Header: answer.Header, Data: answer.Data})
		})
		_ = to.PublishRequest(jetstream.DefaultAPIPrefix+strings.TrimPrefix(request.Subject, "front."), reply, request.Data)
	})
	s.must(err)
	s.must(front.Flush())
}

func TestReplicaThatIsBehindHidesNoRecord(t *testing.T) {
	s, behind := plainSite(t), newSite(t, jetstream.StreamConfig{})
	b, other := s.open(), behind.open()
	for records, on := range map[int]*Broker{3: b, 1: other} {
		fill(s, on.Delay(), records, 1)
		for range records {
			s.must(on.Inbox().Append(t.Context(), 0, []byte("record")))
		}
	}
	var stale atomic.Int32
	s.readBehind(b, behind, &stale)
	for answers := range int32(10) {
		stale.Store(answers)
		s.wantRead(b, offsetsFrom(1, 4), 4)
		stale.Store(answers)
		from := broker.Position{Log: created(s.info("weir-p-inbox")), Offset: 2}
		if unread, _, err := b.Inbox().Unread(t.Context(), 0, from); unread != 2 || err != nil {
			t.Errorf("after %d stale answers, %d records are unread, want 2: %v", answers, unread, err)
		}
	}
}

func TestMirrorWithFewerRecordsHidesNone(t *testing.T) {
	s := plainSite(t)
	b := s.open()
	_, err := s.js.CreateStream(t.Context(), jetstream.StreamConfig{
		Name: "copy", Mirror: &jetstream.StreamSource{Name: "weir-p-delay"}, MirrorDirect: true, AllowDirect: true, MaxMsgs: 1,
	})
	s.must(err)
	fill(s, b.Delay(), 3, 1)
	brokertest.Eventually(t, "the mirror answers direct gets", func() bool {
		msg, err := s.js.Conn().Request(b.delay.directGet(), []byte(`{"seq":3}`), patience)
		return err == nil && msg.Header.Get(jetstream.StreamHeader) == "copy"
	})
	for range 40 {
		s.wantRead(b, []int64{1})
	}
}
