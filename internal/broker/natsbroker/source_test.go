package natsbroker

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker/brokertest"
)

// premake creates those of Weir's streams as an operator would.
func (s *site) premake(logs ...string) {
	s.Helper()
	for _, log := range logs {
		_, err := s.js.CreateStream(s.Context(), jetstream.StreamConfig{
			Name: "weir-p-" + log, Subjects: []string{"weir.p." + log + ".*"}, AllowDirect: true, Discard: jetstream.DiscardNew, MaxBytes: 1 << 30,
		})
		s.must(err)
	}
}

func TestLatestSkipsTheHistoryWithPremadeStreams(t *testing.T) {
	for _, logs := range [][]string{{"delay"}, {"inbox"}, {"inbox", "delay"}} {
		t.Run(fmt.Sprint(logs), func(t *testing.T) {
			s := plainSite(t)
			s.cfg.StartLatest = true
			s.publish(0, 3)
			s.premake(logs...)
			s.open()
			if s.logs.has("ERROR") {
				t.Error("a first start logged an error")
			}
			s.publish(3, 5)
			s.must(s.js.DeleteConsumer(t.Context(), "orders", "weir-p"))
			brokertest.WantNumbered(t, brokertest.Read(t, s.open()), 3, 5)
		})
	}
}

func TestLatestSkipsNothingOnceThePoolHasStarted(t *testing.T) {
	s := plainSite(t)
	s.premake("inbox", "delay")
	s.open()
	s.publish(0, 3)
	s.must(s.js.DeleteConsumer(t.Context(), "orders", "weir-p"))
	s.cfg.StartLatest = true
	b := s.open()
	brokertest.WaitForLag(t, b, 3)
}

func (s *site) publishWith(subject, body string, header nats.Header) {
	s.Helper()
	_, err := s.js.PublishMsg(s.Context(), &nats.Msg{Subject: subject, Data: []byte(body), Header: header})
	s.must(err)
}

func (s *site) schedule(body string, at time.Time) {
	s.Helper()
	s.publishWith("orders.schedule."+body, body, nats.Header{
		"Nats-Schedule": {"@at " + at.UTC().Format(time.RFC3339Nano)}, "Nats-Schedule-Target": {"orders.new"},
	})
}

func TestDeleteMarkersAreNotMessages(t *testing.T) {
	t.Parallel()
	s := newSite(t, jetstream.StreamConfig{AllowMsgTTL: true, SubjectDeleteMarkerTTL: time.Hour, MaxMsgsPerSubject: 1})
	s.publishWith("orders.brief", "expires", nats.Header{"Nats-TTL": {"1s"}})
	brokertest.Eventually(t, "the marker is there", func() bool { return s.info("orders").State.LastSeq == 2 })
	s.publishWith("orders.new", "a producer's", nats.Header{"Nats-Marker-Reason": {"none"}})
	b := s.open()
	if got := brokertest.Read(t, b).Take(1)[0]; got.Origin.Offset != 3 {
		t.Errorf("got %+v", got)
	}
	brokertest.WaitForLag(t, b, 0)
}

func TestScheduleArrivesOnlyAsItsMessage(t *testing.T) {
	t.Parallel()
	s := newSite(t, jetstream.StreamConfig{AllowMsgSchedules: true})
	b := s.open()
	s.schedule("later", time.Now().Add(time.Hour))
	s.schedule("now", time.Now())
	if got := brokertest.Read(t, b).Take(1)[0]; got.Subject != "orders.new" || string(got.Body) != "now" {
		t.Errorf("got %q on %s", got.Body, got.Subject)
	}
	brokertest.WaitForLag(t, b, 0)
}

// On a work queue the acknowledgement deletes the schedule, so skipping it would lose its message.
func TestScheduleOnAWorkQueueIsNotLost(t *testing.T) {
	t.Parallel()
	s := newSite(t, jetstream.StreamConfig{AllowMsgSchedules: true, Retention: jetstream.WorkQueuePolicy})
	b := s.open()
	s.schedule("later", time.Now().Add(time.Hour))
	if got := brokertest.Read(t, b).Take(1)[0]; string(got.Body) != "later" {
		t.Errorf("got %q", got.Body)
	}
	brokertest.Eventually(t, "the schedule is deleted", func() bool { return s.info("orders").State.Msgs == 0 })
	if !s.logs.has("WEIR_NATS_SUBJECTS") {
		t.Error("no warning says what to do")
	}
	s.wantFinding("source schedules", "warning")
}
