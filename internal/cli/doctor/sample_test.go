package doctor

import (
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/natstest"
)

func TestNATSSample(t *testing.T) {
	for _, direct := range []bool{false, true} {
		t.Run(fmt.Sprint("direct ", direct), func(t *testing.T) {
			source := events
			source.AllowDirect = direct
			js := useNATS(t, natstest.Start(t), source)
			examine(t).want(ok, "nats/sample", "no message")

			must(js.PublishMsg(t.Context(), &nats.Msg{Subject: "events.rare", Header: nats.Header{"Tenant": {"old"}}}))
			for i := range 30 {
				body := fmt.Sprintf(`{"id":%d,"before":null,"after":{"tenant":"t%d"}}`, i, i%4)
				if i%10 == 9 {
					body = fmt.Sprintf(`{"id":%d,"before":{"tenant":"t0"},"after":null}`, i)
				}
				must(js.PublishMsg(t.Context(), &nats.Msg{Subject: "events.change", Header: nats.Header{"Tenant": {`"acme"`}}, Data: []byte(body)}))
			}
			examine(t).want(warning, "nats/sample tenant", "parseJSON")
			setenv(t, "TENANT_FROM", "cel:parseJSON(headers.tenant)", "COST_FROM", "cel:json.tokens", "ID_FROM", "subject:2", "ORDER_BY", "json:id")
			examine(t).
				want(ok, "nats/sample tenant", `found in 20 of 20 messages: "acme"`).
				want(warning, "nats/sample cost", "no such key: tokens").
				want(warning, "nats/sample id", "some are the same").
				want(ok, "nats/sample order key", `"10", "11", "12" and 17 more`)
			for rule, text := range map[string]string{"json:after.tenant": "found in 18 of 20", "json:id": "no two are the same"} {
				setenv(t, "TENANT_FROM", rule)
				examine(t).want(warning, "nats/sample tenant", text)
			}
			setenv(t, "CLASS_FROM", "json:after.tenant")
			examine(t).want(ok, "nats/sample class", "found in 18 of 20")
			for rule, text := range map[string]string{"header:Class": "nothing at header:Class", "json:id": "no two are the same"} {
				setenv(t, "CLASS_FROM", rule)
				examine(t).want(warning, "nats/sample class", text)
			}
			setenv(t, "TENANT_FROM", "header:Tenant", "NATS_SUBJECTS", "events.rare")
			examine(t).want(ok, "nats/sample tenant", `found in 1 of 1 messages: "old"`)
			setenv(t, "TENANT_FROM", "cel:(")
			examine(t).want(warning, "nats/sample", "correct WEIR_TENANT_FROM")
			if account := must(js.AccountInfo(t.Context())); account.Consumers != 0 {
				t.Errorf("the doctor left %d consumers", account.Consumers)
			}
		})
	}
}

func TestKafkaSample(t *testing.T) {
	c := kafkatest.StartFake(t, kfake.SeedTopics(3, "in"))
	useKafka(t, c, "in")
	examine(t).want(ok, "kafka/sample", "no message")
	producer := must(kgo.NewClient(kgo.SeedBrokers(c.Brokers()...), kgo.RecordPartitioner(kgo.ManualPartitioner())))
	defer producer.Close()
	var records []*kgo.Record
	for i := range 60 {
		records = append(records, &kgo.Record{Topic: "in", Partition: int32(i % 2), Key: binary.BigEndian.AppendUint64(nil, uint64(1000+i/40*(1+i%2)))})
	}
	check(producer.ProduceSync(t.Context(), records...).FirstErr())
	setenv(t, "TENANT_FROM", "key")
	examine(t).want(warning, "kafka/sample tenant", "contains NUL")
	setenv(t, "TENANT_FROM", "cel:bigEndian(key)")
	examine(t).want(ok, "kafka/sample tenant", `found in 20 of 20 messages: "1001", "1002"`)
	if groups := must(c.Admin().ListGroups(t.Context())); len(groups) != 0 {
		t.Errorf("the doctor left the groups %v", groups.Groups())
	}
}
