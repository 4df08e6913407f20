package settings

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// withInbox joins an inbox topic's name to the delay topic's, in a stored definition.
const withInbox = ", with the inbox "

// Definition returns what this worker's pool must be. On Kafka it names the group and not the
// topics, so that topics can be added.
func (s *Settings) Definition() store.Definition {
	d := store.Definition{
		Source: "nats:" + s.NATS.Stream, Delay: s.NATS.DelaySubject,
		TenantFrom: s.Extract.TenantFrom(), Shards: s.Shards, Hash: message.ShardHash, Format: store.FirstFormat,
		Packed: s.DelayRecords != "single",
	}
	if s.Source == "kafka" {
		d.Source, d.Delay = "kafka:"+s.Kafka.Group, s.Kafka.DelayTopic
		// Workers with different inboxes would lose each other's messages. Pools of format 1 store no name for the usual one.
		if inbox := s.Kafka.InboxTopic; inbox != s.usualInbox() {
			d.Delay += withInbox + inbox
		}
	}
	return d
}

// Packs reports whether this worker puts several messages in a delay record of that pool.
func (s *Settings) Packs(pool store.Definition) bool {
	return s.DelayRecords == "packed" || s.DelayRecords == "" && pool.Packed
}

func (s *Settings) usualInbox() string { return "weir-" + s.Pool + "-inbox" }

// Adopt points s at the broker's objects that a stored pool names, whatever the environment calls them.
func (s *Settings) Adopt(d store.Definition) error {
	kind, name, _ := strings.Cut(d.Source, ":")
	if kind != s.Source {
		return fmt.Errorf("the pool reads %s, but WEIR_SOURCE is %s", d.Source, s.Source)
	}
	if s.Shards = d.Shards; kind == "kafka" {
		delay, inbox, _ := strings.Cut(d.Delay, withInbox)
		s.Kafka.Group, s.Kafka.DelayTopic, s.Kafka.InboxTopic = name, delay, cmp.Or(inbox, s.usualInbox())
	} else {
		s.NATS.Stream, s.NATS.DelaySubject = name, d.Delay
	}
	return nil
}

// Differences says how a stored pool differs from what this worker's must be.
func (s *Settings) Differences(stored store.Definition) (differences []string) {
	own := s.Definition()
	if s.Extract.HasTenantRule(stored.TenantFrom) {
		own.TenantFrom = stored.TenantFrom
	}
	for _, field := range [][3]string{
		{"source (WEIR_SOURCE, WEIR_NATS_STREAM, WEIR_KAFKA_GROUP)", stored.Source, own.Source},
		{"WEIR_TENANT_FROM", stored.TenantFrom, own.TenantFrom},
		{"delay log (WEIR_DELAY_SUBJECT, WEIR_DELAY_TOPIC, WEIR_KAFKA_INBOX_TOPIC)", stored.Delay, own.Delay},
		{"WEIR_SHARDS", fmt.Sprint(stored.Shards), fmt.Sprint(own.Shards)},
		{"shard hash", stored.Hash, own.Hash},
		{"format version", fmt.Sprint(stored.Format), fmt.Sprint(own.Format)},
	} {
		if field[1] != field[2] {
			differences = append(differences, fmt.Sprintf("%s is %q in the pool and %q here", field[0], field[1], field[2]))
		}
	}
	return differences
}
