package settings

import (
	"io"
	"reflect"
	"strings"
	"text/template"

	"github.com/kelseyhightower/envconfig"
)

// environment lists every variable. Each is read as text, because envconfig stops at the first
// value that it cannot convert, and prints it. The tags hold whole names, because with a prefix
// envconfig would fall back on a bare USER or SOURCE. No name may end in _PORT: Kubernetes sets those.
type environment struct {
	Pool        variable `envconfig:"WEIR_POOL" fallback:"default"`
	DatabaseURL variable `envconfig:"WEIR_DATABASE_URL" secret:"true"`

	Source        variable `envconfig:"WEIR_SOURCE" fallback:"nats"`
	Start         variable `envconfig:"WEIR_START" fallback:"earliest"`
	DelaySubject  variable `envconfig:"WEIR_DELAY_SUBJECT" fallback:"weir.<pool>.delay"`
	DelayTopic    variable `envconfig:"WEIR_DELAY_TOPIC" fallback:"weir-<pool>-delay"`
	DelayMaxBytes variable `envconfig:"WEIR_DELAY_MAX_BYTES" fallback:"10GiB"`

	NATSURL      variable `envconfig:"WEIR_NATS_URL" fallback:"nats://127.0.0.1:4222" secret:"true"`
	NATSStream   variable `envconfig:"WEIR_NATS_STREAM"`
	NATSSubjects variable `envconfig:"WEIR_NATS_SUBJECTS"`
	NATSDomain   variable `envconfig:"WEIR_NATS_DOMAIN"`
	NATSUser     variable `envconfig:"WEIR_NATS_USER"`
	NATSPassword variable `envconfig:"WEIR_NATS_PASSWORD" secret:"true"`
	NATSToken    variable `envconfig:"WEIR_NATS_TOKEN" secret:"true"`
	NATSCreds    variable `envconfig:"WEIR_NATS_CREDS" secret:"true"`
	NATSNKey     variable `envconfig:"WEIR_NATS_NKEY" secret:"true"`
	NATSCA       variable `envconfig:"WEIR_NATS_TLS_CA" secret:"true"`
	NATSCert     variable `envconfig:"WEIR_NATS_TLS_CERT" secret:"true"`
	NATSKey      variable `envconfig:"WEIR_NATS_TLS_KEY" secret:"true"`

	Kafka                  kafkaVariables `envconfig:"WEIR_KAFKA"`
	KafkaTopics            variable       `envconfig:"WEIR_KAFKA_TOPICS"`
	KafkaGroup             variable       `envconfig:"WEIR_KAFKA_GROUP" fallback:"weir-<pool>"`
	KafkaRack              variable       `envconfig:"WEIR_KAFKA_RACK"`
	KafkaSessionTimeout    variable       `envconfig:"WEIR_KAFKA_SESSION_TIMEOUT"`
	KafkaInboxTopic        variable       `envconfig:"WEIR_KAFKA_INBOX_TOPIC" fallback:"weir-<pool>-inbox"`
	KafkaReplicationFactor variable       `envconfig:"WEIR_KAFKA_REPLICATION_FACTOR"`
	KafkaTopicConfig       variable       `envconfig:"WEIR_KAFKA_TOPIC_CONFIG"`
	KafkaCompression       variable       `envconfig:"WEIR_KAFKA_COMPRESSION" fallback:"zstd"`
	SinkKafka              kafkaVariables `envconfig:"WEIR_SINK_KAFKA"`

	TenantFrom         variable `envconfig:"WEIR_TENANT_FROM" fallback:"header:Tenant"`
	TenantFallback     variable `envconfig:"WEIR_TENANT_FALLBACK" fallback:"_unknown"`
	CostFrom           variable `envconfig:"WEIR_COST_FROM"`
	OrderBy            variable `envconfig:"WEIR_ORDER_BY"`
	DefaultLimit       variable `envconfig:"WEIR_DEFAULT_LIMIT"`
	DefaultConcurrency variable `envconfig:"WEIR_DEFAULT_CONCURRENCY"`

	Sink            variable `envconfig:"WEIR_SINK" secret:"true"`
	SinkHeaders     variable `envconfig:"WEIR_SINK_HEADERS" secret:"true"`
	SinkSecrets     variable `envconfig:"WEIR_SINK_SIGNING_SECRETS" secret:"true"`
	SinkCA          variable `envconfig:"WEIR_SINK_TLS_CA" secret:"true"`
	SinkCert        variable `envconfig:"WEIR_SINK_TLS_CERT" secret:"true"`
	SinkKey         variable `envconfig:"WEIR_SINK_TLS_KEY" secret:"true"`
	SinkDatabaseURL variable `envconfig:"WEIR_SINK_DATABASE_URL" secret:"true"`
	SinkTimeout     variable `envconfig:"WEIR_SINK_TIMEOUT" fallback:"30s"`
	MaxAttempts     variable `envconfig:"WEIR_MAX_ATTEMPTS" fallback:"10"`

	Slots               variable `envconfig:"WEIR_SLOTS" fallback:"512"`
	Buffer              variable `envconfig:"WEIR_BUFFER" fallback:"64MiB"`
	Hold                variable `envconfig:"WEIR_HOLD" fallback:"1s"`
	Shards              variable `envconfig:"WEIR_SHARDS" fallback:"16"`
	LeaseTTL            variable `envconfig:"WEIR_LEASE_TTL" fallback:"10s"`
	DrainTimeout        variable `envconfig:"WEIR_DRAIN_TIMEOUT" fallback:"10s"`
	CounterRetention    variable `envconfig:"WEIR_COUNTER_RETENTION" fallback:"7d"`
	DeadLetterRetention variable `envconfig:"WEIR_DEAD_LETTER_RETENTION" fallback:"forever"`

	HTTPAddr       variable `envconfig:"WEIR_HTTP_ADDR" fallback:"127.0.0.1:8080"`
	AdminURL       variable `envconfig:"WEIR_ADMIN_URL"`
	AdminToken     variable `envconfig:"WEIR_ADMIN_TOKEN" secret:"true"`
	ViewerToken    variable `envconfig:"WEIR_VIEWER_TOKEN" secret:"true"`
	MetricsTop     variable `envconfig:"WEIR_METRICS_TOP" fallback:"10"`
	MetricsTenants variable `envconfig:"WEIR_METRICS_TENANTS"`
	LogLevel       variable `envconfig:"WEIR_LOG_LEVEL" fallback:"info"`
	LogFormat      variable `envconfig:"WEIR_LOG_FORMAT" fallback:"json"`
}

// variable is one environment variable. A secret one also has a _FILE form.
type variable struct {
	name, fallback string
	secret         bool
	// text is what was given. The fallback is kept apart, since envconfig skips defaults for an empty value.
	text string
	// file is the value of the _FILE form.
	file string
}

// Decode is for envconfig.
func (v *variable) Decode(text string) error {
	v.text = unquote(text)
	return nil
}

// kafkaVariables are the way to one cluster. Their names follow the fields', under a prefix.
type kafkaVariables struct {
	Brokers, SASL, User, TLS variable
	Password                 variable `secret:"true"`
	ClientID                 variable `split_words:"true" fallback:"weir-<pool>"`
	PEM                      struct {
		CA, Cert, Key variable `secret:"true"`
	} `envconfig:"TLS"`
	OAuth struct {
		TokenURL, ClientID  variable `split_words:"true"`
		ClientSecret, Token variable `split_words:"true" secret:"true"`
		Scopes, Extensions  variable
	}
}

// variables names e's fields as envconfig does, and lists them.
func (e *environment) variables() []*variable {
	var all []*variable
	note := func(name string, field reflect.Value, tags reflect.StructTag) string {
		v := field.Addr().Interface().(*variable)
		v.name, v.fallback, v.secret = name, tags.Get("fallback"), tags.Get("secret") != ""
		all = append(all, v)
		return ""
	}
	each := template.New("").Funcs(template.FuncMap{"note": note})
	_ = envconfig.Usaget("", e, io.Discard, template.Must(each.Parse("{{range .}}{{note .Key .Field .Tags}}{{end}}")))
	return all
}

// Names lists every variable, and the _FILE form of each that has one.
func Names() (names []string) {
	for _, v := range new(environment).variables() {
		if names = append(names, v.name); v.secret {
			names = append(names, v.name+"_FILE")
		}
	}
	return names
}

// unquote drops the spaces around a value, and the quotes that docker's --env-file leaves on it.
func unquote(text string) string {
	text = strings.TrimSpace(text)
	for _, quote := range []string{`"`, `'`} {
		if len(text) >= 2 && strings.HasPrefix(text, quote) && strings.HasSuffix(text, quote) {
			if inner := text[1 : len(text)-1]; !strings.Contains(inner, quote) || strings.HasPrefix(inner, "{") {
				return strings.TrimSpace(inner)
			}
		}
	}
	return text
}
