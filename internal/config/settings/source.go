package settings

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/nats-io/nkeys"
)

// MaxShards is the most shards that a pool can have.
const MaxShards = 256

var (
	streamName = regexp.MustCompile(`^[^\s\pC.*>/\\,]+$`)
	topicName  = regexp.MustCompile(`^[A-Za-z0-9._-]{1,249}$`)
)

const (
	streamRule = "is not one name without spaces or any of . * > / \\ ,"
	topicRule  = "a topic is up to 249 ASCII letters, digits, dots, - and _"
)

func isStream(name string) bool { return len(name) <= 255 && streamName.MatchString(name) }
func isTopic(name string) bool  { return topicName.MatchString(name) }

func (r *reader) source(s *Settings) {
	s.Source, s.StartLatest = get(r, &r.Source), get(r, &r.Start) == "latest"
	s.DelayMaxBytes, s.DelayRecords, s.Shards = get(r, &r.DelayMaxBytes), get(r, &r.DelayRecords), get(r, &r.Shards)
	s.NATS.DelaySubject = r.pooled(&r.DelaySubject)
	s.Kafka.Group, s.Kafka.DelayTopic, s.Kafka.InboxTopic = r.pooled(&r.KafkaGroup), r.pooled(&r.DelayTopic), r.pooled(&r.KafkaInboxTopic)
	switch {
	case r.Source.err != nil: // no telling which variables it needs
	case s.Source == "kafka":
		r.kafkaSource(&s.Kafka)
	default:
		r.natsSource(&s.NATS)
	}
}

func (r *reader) natsSource(n *NATS) {
	what := "the stream to read"
	if r.KafkaTopics.given() {
		what += "; to read from Kafka, set WEIR_SOURCE=kafka"
	}
	if n.Stream = r.required(&r.NATSStream, what); !isStream(n.Stream) {
		r.reject(&r.NATSStream, streamRule)
	}
	n.Subjects = r.NATSSubjects.value
	for _, subject := range n.Subjects {
		if !isSubject(subject, true) {
			r.reject(&r.NATSSubjects, "is not a list of subjects such as orders.*, events.>")
		}
	}
	if !isSubject(n.DelaySubject, false) {
		r.reject(&r.DelaySubject, "is not a subject without wildcards; Weir adds the tenant itself")
	}
}

func isSubject(subject string, wildcards bool) bool {
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		switch {
		case wildcards && (token == "*" || token == ">" && i == len(tokens)-1):
		case token == "" || strings.ContainsAny(token, "*> ") || strings.ContainsFunc(token, unicode.IsControl):
			return false
		}
	}
	return len(subject) <= 1024
}

// natsConnection adds the way to the server to n.
func (r *reader) natsConnection(n NATS) NATS {
	if n.Domain = r.text(&r.NATSDomain); n.Domain != "" && !isStream(n.Domain) {
		r.reject(&r.NATSDomain, streamRule)
	}
	if n.Conn = r.NATSConn; n.Conn != nil {
		return n
	}
	servers := splitList(r.text(&r.NATSURL), isCommaOrNewline)
	if len(servers) == 0 || slices.ContainsFunc(servers, func(s string) bool { return !isNATSURL(s) }) {
		r.fail(&r.NATSURL, "is not a list of URLs such as nats://host:4222; percent-encode special characters in a password")
	}
	n.URL = Secret(strings.Join(servers, ","))
	n.User, n.Password, n.Token = r.text(&r.NATSUser), Secret(r.text(&r.NATSPassword)), Secret(r.text(&r.NATSToken))
	if n.Password != "" && n.User == "" {
		r.fail(&r.NATSUser, "is required with %s", r.NATSPassword.name)
	}
	if n.Creds = Secret(r.armored(&r.NATSCreds)); n.Creds != "" {
		if _, err := nkeys.ParseDecoratedUserNKey([]byte(n.Creds)); err != nil {
			r.fail(&r.NATSCreds, "is not a .creds file with a user's JWT and seed")
		}
	}
	if n.NKey = Secret(strings.TrimSpace(r.text(&r.NATSNKey))); n.NKey != "" {
		if _, err := nkeys.FromSeed([]byte(n.NKey)); err != nil {
			r.fail(&r.NATSNKey, "is not an NKey seed, which starts with SU; a file's path goes in %s_FILE", r.NATSNKey.name)
		}
	}
	if r.NATSCreds.given() && r.NATSNKey.given() {
		r.fail(&r.NATSNKey, "and %s are both set: keep one", r.NATSCreds.name)
	}
	n.TLS = r.tls(&r.NATSTLS)
	return n
}

func isNATSURL(text string) bool {
	if !strings.Contains(text, "://") {
		text = "nats://" + text
	}
	u, err := url.Parse(text)
	return err == nil && u.Hostname() != "" && slices.Contains([]string{"nats", "tls", "ws", "wss"}, u.Scheme)
}
