package settings

import (
	"fmt"
	"io"
	"os"
	"reflect"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/kelseyhightower/envconfig"
	"github.com/nats-io/nats.go"

	"github.com/weir/weir/throttle"
)

// Variables are decoded one by one, and not yet checked against each other.
//
// A tag holds a whole name, because under a prefix envconfig would fall back on a bare USER or
// SOURCE. For the same reason the fields of nested structs have none. No name may end in _PORT:
// Kubernetes sets those.
type Variables struct {
	Pool        text `envconfig:"WEIR_POOL" default:"default"`
	DatabaseURL text `envconfig:"WEIR_DATABASE_URL" secret:"true"`
	SecretsKey  text `envconfig:"WEIR_SECRETS_KEY" secret:"true"`

	Source        text `envconfig:"WEIR_SOURCE" default:"nats" oneof:"nats, kafka"`
	Start         text `envconfig:"WEIR_START" default:"earliest" oneof:"earliest, latest"`
	DelaySubject  text `envconfig:"WEIR_DELAY_SUBJECT" default:"weir.<pool>.delay"`
	DelayTopic    text `envconfig:"WEIR_DELAY_TOPIC" default:"weir-<pool>-delay"`
	DelayMaxBytes size `envconfig:"WEIR_DELAY_MAX_BYTES" default:"10GiB" range:"64KiB to 1PiB"`
	DelayRecords  text `envconfig:"WEIR_DELAY_RECORDS" oneof:"packed, single"`

	NATSURL      text         `envconfig:"WEIR_NATS_URL" default:"nats://127.0.0.1:4222" secret:"true"`
	NATSStream   text         `envconfig:"WEIR_NATS_STREAM"`
	NATSSubjects list         `envconfig:"WEIR_NATS_SUBJECTS"`
	NATSDomain   text         `envconfig:"WEIR_NATS_DOMAIN"`
	NATSUser     text         `envconfig:"WEIR_NATS_USER"`
	NATSPassword text         `envconfig:"WEIR_NATS_PASSWORD" secret:"true"`
	NATSToken    text         `envconfig:"WEIR_NATS_TOKEN" secret:"true"`
	NATSCreds    text         `envconfig:"WEIR_NATS_CREDS" secret:"true"`
	NATSNKey     text         `envconfig:"WEIR_NATS_NKEY" secret:"true"`
	NATSTLS      certificates `envconfig:"WEIR_NATS_TLS"`

	Kafka                  cluster  `envconfig:"WEIR_KAFKA"`
	KafkaTopics            list     `envconfig:"WEIR_KAFKA_TOPICS"`
	KafkaGroup             text     `envconfig:"WEIR_KAFKA_GROUP" default:"weir-<pool>"`
	KafkaRack              text     `envconfig:"WEIR_KAFKA_RACK"`
	KafkaSessionTimeout    duration `envconfig:"WEIR_KAFKA_SESSION_TIMEOUT" range:"1s to 1h"`
	KafkaInboxTopic        text     `envconfig:"WEIR_KAFKA_INBOX_TOPIC" default:"weir-<pool>-inbox"`
	KafkaReplicationFactor number   `envconfig:"WEIR_KAFKA_REPLICATION_FACTOR" range:"1 to 32767"`
	KafkaTopicConfig       pairs    `envconfig:"WEIR_KAFKA_TOPIC_CONFIG"`
	KafkaCompression       text     `envconfig:"WEIR_KAFKA_COMPRESSION" default:"zstd" oneof:"zstd, lz4, snappy, gzip, none"`

	TenantFrom         text                      `envconfig:"WEIR_TENANT_FROM" default:"header:Tenant"`
	TenantFallback     text                      `envconfig:"WEIR_TENANT_FALLBACK" default:"_unknown"`
	ClassFrom          text                      `envconfig:"WEIR_CLASS_FROM"`
	CostFrom           text                      `envconfig:"WEIR_COST_FROM"`
	OrderBy            text                      `envconfig:"WEIR_ORDER_BY"`
	IDFrom             text                      `envconfig:"WEIR_ID_FROM"`
	DefaultLimit       variable[throttle.Limits] `envconfig:"WEIR_DEFAULT_LIMIT"`
	DefaultConcurrency number                    `envconfig:"WEIR_DEFAULT_CONCURRENCY" range:"1 to 10000"`

	Sink            text         `envconfig:"WEIR_SINK" secret:"true"`
	SinkHeaders     text         `envconfig:"WEIR_SINK_HEADERS" secret:"true"`
	SinkSecrets     text         `envconfig:"WEIR_SINK_SIGNING_SECRETS" secret:"true"`
	SinkTLS         certificates `envconfig:"WEIR_SINK_TLS"`
	SinkMethodFrom  text         `envconfig:"WEIR_SINK_METHOD_FROM"`
	SinkPathFrom    text         `envconfig:"WEIR_SINK_PATH_FROM"`
	SinkOutcome     text         `envconfig:"WEIR_SINK_OUTCOME"`
	SettleFrom      text         `envconfig:"WEIR_SETTLE_FROM"`
	SinkAllowNets   list         `envconfig:"WEIR_SINK_ALLOW_NETS"`
	SinkPassHeaders list         `envconfig:"WEIR_SINK_PASS_HEADERS"`
	SinkKafka       cluster      `envconfig:"WEIR_SINK_KAFKA"`
	SinkDatabaseURL text         `envconfig:"WEIR_SINK_DATABASE_URL" secret:"true"`
	SinkTimeout     duration     `envconfig:"WEIR_SINK_TIMEOUT" default:"30s" range:"1ms to 1h"`
	MaxAttempts     number       `envconfig:"WEIR_MAX_ATTEMPTS" default:"10" range:"1 to 10000"`

	Receipts    text `envconfig:"WEIR_RECEIPTS"`
	ReceiptBody size `envconfig:"WEIR_RECEIPT_BODY" default:"1KiB" range:"0B to 64MiB" zero:"none, off"`
	BusyScope   text `envconfig:"WEIR_BUSY_SCOPE" default:"tenant" oneof:"tenant, class, pool"`

	Slots               number   `envconfig:"WEIR_SLOTS" default:"512" range:"1 to 100000"`
	Buffer              size     `envconfig:"WEIR_BUFFER" default:"64MiB" range:"64KiB to 1TiB"`
	Hold                duration `envconfig:"WEIR_HOLD" default:"1s" range:"1ms to 10m"`
	Shards              number   `envconfig:"WEIR_SHARDS" default:"16" range:"1 to 256"`
	LeaseTTL            duration `envconfig:"WEIR_LEASE_TTL" default:"10s" range:"2s to 10m"`
	DrainTimeout        duration `envconfig:"WEIR_DRAIN_TIMEOUT" default:"10s" range:"1ms to 1h"`
	CounterRetention    duration `envconfig:"WEIR_COUNTER_RETENTION" default:"7d" range:"1s to 3650d" zero:"forever, for ever, unlimited, 0"`
	UsageRetention      duration `envconfig:"WEIR_USAGE_RETENTION" default:"400d" range:"1d to 3650d" zero:"forever, for ever, unlimited, 0"`
	TenantRetention     duration `envconfig:"WEIR_TENANT_RETENTION" default:"forever" range:"1m to 3650d" zero:"forever, for ever, unlimited, 0"`
	HistoryRetention    duration `envconfig:"WEIR_HISTORY_RETENTION" default:"400d" range:"1s to 3650d" zero:"forever, for ever, unlimited, 0"`
	DeadLetterRetention duration `envconfig:"WEIR_DEAD_LETTER_RETENTION" default:"forever" range:"1s to 3650d" zero:"forever, for ever, unlimited, 0"`

	HTTPAddr       text   `envconfig:"WEIR_HTTP_ADDR" default:"127.0.0.1:8080"`
	AdminURL       text   `envconfig:"WEIR_ADMIN_URL"`
	AdminToken     text   `envconfig:"WEIR_ADMIN_TOKEN" secret:"true"`
	ViewerToken    text   `envconfig:"WEIR_VIEWER_TOKEN" secret:"true"`
	MetricsTop     number `envconfig:"WEIR_METRICS_TOP" default:"10" range:"0 to 1000"`
	MetricsTenants text   `envconfig:"WEIR_METRICS_TENANTS"`
	LogLevel       text   `envconfig:"WEIR_LOG_LEVEL" default:"info" oneof:"debug, info, warn, warning, error"`
	LogFormat      text   `envconfig:"WEIR_LOG_FORMAT" default:"json" oneof:"json, text"`

	// DB and NATSConn are a program's own connections, which stand in for the variables that reach those servers.
	DB       *pgxpool.Pool `ignored:"true"`
	NATSConn *nats.Conn    `ignored:"true"`

	unknown []unknown
}

type (
	text     = variable[string]
	number   = variable[int]
	size     = variable[int64]
	duration = variable[time.Duration]
	list     = variable[[]string]
	pairs    = variable[map[string]string]
)

type certificates struct {
	CA, Cert, Key text `secret:"true"`
}

// cluster is the way to one Kafka cluster.
type cluster struct {
	Brokers      list
	ClientID     text `split_words:"true" default:"weir-<pool>"`
	TLS          variable[bool]
	Certificates certificates `envconfig:"TLS"`
	SASL         text         `oneof:"plain, scram-sha-256, scram-sha-512, oauthbearer"`
	User         text
	Password     text `secret:"true"`
	OAuth        struct {
		TokenURL, ClientID  text `split_words:"true"`
		ClientSecret, Token text `split_words:"true" secret:"true"`
		Scopes              list
		Extensions          pairs
	}
}

// field is a variable of any type.
type field interface {
	describe() *entry
	set(text, file string)
	store(into reflect.Value)
}

// fields lists the variables in the order of their declaration, under the names that envconfig gives them.
func (e *Variables) fields() (all []field) {
	note := func(name string, value reflect.Value, tags reflect.StructTag) string {
		f := value.Addr().Interface().(field)
		f.describe().name, f.describe().tags = name, tags
		all = append(all, f)
		return ""
	}
	each := template.New("").Funcs(template.FuncMap{"note": note})
	_ = envconfig.Usaget("", e, io.Discard, template.Must(each.Parse("{{range .}}{{note .Key .Field .Tags}}{{end}}"))) // note cannot fail
	return all
}

// Unset returns the variables as an empty environment leaves them.
func Unset() Variables {
	var e Variables
	for _, f := range e.fields() {
		f.set("", "")
	}
	return e
}

// FromEnv decodes the process's environment. A wrong value is kept, for Check to report.
func FromEnv() (Variables, error) {
	e := Unset()
	if err := envconfig.Process("", &e); err != nil {
		return e, fmt.Errorf("read environment: %w", err)
	}
	for _, f := range e.fields() {
		// envconfig does not tell a default from a given value, and knows no _FILE form.
		v := f.describe()
		v.note(os.Getenv(v.name), os.Getenv(v.name+"_FILE"))
	}
	e.unknown = unknownVariables(os.Environ())
	return e, nil
}

// Set replaces variables, and their _FILE forms, by name. It returns the names that are unknown.
func (e *Variables) Set(values map[string]string) Mistakes {
	for _, f := range e.fields() {
		text, direct := values[f.describe().name]
		if file, indirect := values[f.describe().name+"_FILE"]; direct || indirect {
			f.set(text, file)
		}
	}
	return refuseUnknown(values)
}

// Take unsets the variable of that name, and puts its value or, into a string, its text. It does
// nothing if the value is a default or in a file.
func (e *Variables) Take(name string, into reflect.Value) Mistakes {
	for _, f := range e.fields() {
		if v := f.describe(); v.name == name && v.text != "" && v.file == "" {
			if v.err != nil {
				return Mistakes{{name, v.quoted(v.err.Error())}}
			}
			f.store(into)
			f.set("", "")
		}
	}
	return nil
}

// Names lists every variable, and the _FILE form of each that has one.
func Names() (names []string) {
	for _, f := range new(Variables).fields() {
		v := f.describe()
		if names = append(names, v.name); v.secret() {
			names = append(names, v.name+"_FILE")
		}
	}
	return names
}
