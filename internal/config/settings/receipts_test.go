package settings

import (
	"fmt"
	"strings"
	"testing"
)

func TestReceiptsAsTyped(t *testing.T) {
	for _, c := range []struct {
		need          Need
		entries, want string
	}{
		{Worker, onNATS, "  0 []"},
		{Worker, onNATS + "WEIR_RECEIPTS= NATS : r.{tenant}", "nats r.{tenant} 1024 []"},
		{OwnSink, onNATS + "WEIR_RECEIPTS=kafka:r|WEIR_KAFKA_BROKERS=k|WEIR_RECEIPT_BODY=2 kB", "kafka r 2000 [k:9092]"},
		{Worker, onKafka + "WEIR_RECEIPTS=kafka:jobs|WEIR_SINK_KAFKA_BROKERS=other|WEIR_RECEIPT_BODY=None", "kafka jobs 0 [other:9092]"},
		{Worker, onKafka + "WEIR_RECEIPTS='Stdout'|WEIR_RECEIPT_BODY=0", "stdout  0 []"},
		{InMemory, onNATS + "WEIR_RECEIPTS=kafka:r", "  0 []"},
		{Broker, onNATS + "WEIR_RECEIPTS=x", "  0 []"},
	} {
		t.Run(c.want, func(t *testing.T) {
			s := loaded(t, c.need, c.entries)
			if got := fmt.Sprintf("%s %s %d %v", s.Receipts.Kind, string(s.Receipts.Target), s.ReceiptBody, s.Receipts.Kafka.Brokers); got != c.want {
				t.Errorf("%s gives %q", c.entries, got)
			}
		})
	}
	if got := loaded(t, Worker, onNATS+"WEIR_RECEIPT_BODY=1MiB").Warnings; len(got) != 1 || !strings.Contains(got[0], "WEIR_RECEIPTS is not set") {
		t.Errorf("warnings: %q", got)
	}
}

func TestWrongReceipts(t *testing.T) {
	for entries, want := range map[string]string{
		onNATS + "WEIR_RECEIPTS=https://u:hunter2@h":                       "WEIR_RECEIPTS is not one of nats:SUBJECT",
		onNATS + "WEIR_RECEIPTS=postgres://u:hunter2@h":                    "WEIR_RECEIPTS takes a subject, topic or table",
		onNATS + "WEIR_RECEIPTS=nats:r.*":                                  "WEIR_RECEIPTS needs a subject without wildcards",
		onNATS + "WEIR_RECEIPTS=kafka:r":                                   "WEIR_KAFKA_BROKERS is required",
		onNATS + "WEIR_RECEIPTS=nats:out|WEIR_SINK=nats:out":               "WEIR_RECEIPTS equals WEIR_SINK",
		onNATS + "WEIR_RECEIPTS=stdout|WEIR_RECEIPT_BODY=1GiB":             "is not from 0B to 64MiB",
		onNATS + "WEIR_BUSY_SCOPE=account":                                 "is not one of tenant, class, pool",
		onKafka + "WEIR_RECEIPTS=kafka:jobs":                               "would be a loop",
		onKafka + "WEIR_RECEIPTS=kafka:weir-default-inbox":                 "would be a loop",
		onKafka + "WEIR_RECEIPTS=kafka:r-{tenant}":                         "WEIR_RECEIPTS takes one topic",
		onKafka + "WEIR_RECEIPTS=nats:r|WEIR_NATS_URL=http://u:hunter2@h/": "WEIR_NATS_URL is not a list",
	} {
		if _, err := load(t, Worker, entries); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%s: want %s, got %v", entries, want, err)
		}
	}
}

func TestSlotsThatAreSetAreNeverPassed(t *testing.T) {
	for entries, want := range map[string]string{"": "512 4096 tenant", "WEIR_SLOTS=512|WEIR_BUSY_SCOPE= Pool": "512 512 pool", "WEIR_SLOTS=9000": "9000 9000 tenant"} {
		if s := loaded(t, Worker, onNATS+entries); fmt.Sprint(s.Slots, s.MaxCalls, " ", s.BusyScope) != want {
			t.Errorf("%q gives %d, %d and %s", entries, s.Slots, s.MaxCalls, s.BusyScope)
		}
	}
}
