package consumer

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"

	"github.com/weir/weir/internal/config/settings"
)

// Config describes a worker. A field means what the variable in its tag means, and passes the same
// checks; see docs/settings.md. A zero field takes the variable's default, except that an empty
// HTTPAddr opens no port. A Config prints and logs without its secrets.
type Config struct {
	Pool string `weir:"WEIR_POOL"`

	// DB is the program's own connection pool, in place of DatabaseURL. Weir never closes it.
	DB          *pgxpool.Pool `json:"-"`
	DatabaseURL string        `weir:"WEIR_DATABASE_URL" json:"-"`
	// SecretsKey encrypts the secrets of rules. It may list several keys, the current one first.
	SecretsKey string `weir:"WEIR_SECRETS_KEY" json:"-"`

	// NATS is the program's own connection, in place of NATSURL. Weir never closes it.
	NATS         *nats.Conn `json:"-"`
	NATSURL      string     `weir:"WEIR_NATS_URL" json:"-"`
	NATSStream   string     `weir:"WEIR_NATS_STREAM"`
	NATSSubjects []string   `weir:"WEIR_NATS_SUBJECTS"`

	KafkaBrokers []string `weir:"WEIR_KAFKA_BROKERS"`
	KafkaTopics  []string `weir:"WEIR_KAFKA_TOPICS"`
	// Source is "nats" or "kafka". If it is empty, KafkaTopics without a NATSStream mean Kafka.
	Source string `weir:"WEIR_SOURCE"`

	// TenantFrom, ClassFrom, CostFrom, OrderBy and IDFrom are rules such as "header:Tenant",
	// "json:account.id" or "cel:json.account.lowerAscii()".
	TenantFrom string `weir:"WEIR_TENANT_FROM"`
	ClassFrom  string `weir:"WEIR_CLASS_FROM"`
	CostFrom   string `weir:"WEIR_COST_FROM"`
	OrderBy    string `weir:"WEIR_ORDER_BY"`
	IDFrom     string `weir:"WEIR_ID_FROM"`
	// DefaultLimit is text such as "100/s" or "unlimited". It is required unless the pool has a stored default.
	DefaultLimit       string `weir:"WEIR_DEFAULT_LIMIT"`
	DefaultConcurrency int    `weir:"WEIR_DEFAULT_CONCURRENCY"`

	SinkTimeout  time.Duration `weir:"WEIR_SINK_TIMEOUT"`
	MaxAttempts  int           `weir:"WEIR_MAX_ATTEMPTS"`
	Slots        int           `weir:"WEIR_SLOTS"`
	Shards       int           `weir:"WEIR_SHARDS"`
	DrainTimeout time.Duration `weir:"WEIR_DRAIN_TIMEOUT"`

	// Receipts is where the outcome of each send is kept, such as "nats:receipts.{tenant}".
	Receipts string `weir:"WEIR_RECEIPTS"`
	// ReceiptBody is text such as "64KiB" or "none".
	ReceiptBody string `weir:"WEIR_RECEIPT_BODY"`
	// BusyScope is "tenant", "class" or "pool".
	BusyScope string `weir:"WEIR_BUSY_SCOPE"`

	// HTTPAddr is where Run serves [Worker.Handler].
	HTTPAddr    string `weir:"WEIR_HTTP_ADDR"`
	AdminToken  string `weir:"WEIR_ADMIN_TOKEN" json:"-"`
	ViewerToken string `weir:"WEIR_VIEWER_TOKEN" json:"-"`

	// Variables sets any other variable by its name, such as WEIR_KAFKA_SASL or
	// WEIR_DATABASE_URL_FILE. A field that is set wins over it.
	Variables map[string]string `json:"-"`

	// environment is what ConfigFromEnv found and has no field for.
	environment *settings.Variables
}

// ConfigFromEnv returns what the WEIR_* variables say, for the program to complete or change. It
// reports values that do not fit their fields, and leaves all other checks to [New]. The field of
// a secret that is in a file stays empty, so that the worker goes on following the file.
func ConfigFromEnv() (Config, error) {
	variables, err := settings.FromEnv()
	if err != nil {
		return Config{}, err
	}
	cfg := Config{environment: &variables}
	var mistakes settings.Mistakes
	for field, value := range reflect.ValueOf(&cfg).Elem().Fields() {
		mistakes = append(mistakes, variables.Take(field.Tag.Get("weir"), value)...)
	}
	if mistakes != nil {
		return Config{}, mistakes
	}
	return cfg, nil
}

// check lays Variables over the environment and the fields over both, and reads the result as if it were the environment.
func (c Config) check(need settings.Need) (*settings.Settings, error) {
	variables := settings.Unset()
	if c.environment != nil {
		variables = *c.environment
	}
	variables.DB, variables.NATSConn = c.DB, c.NATS
	values := map[string]string{"WEIR_HTTP_ADDR": "off"}
	if len(c.KafkaTopics) > 0 && c.NATSStream == "" {
		values["WEIR_SOURCE"] = "kafka"
	}
	maps.Copy(values, c.Variables)
	for field, value := range reflect.ValueOf(c).Fields() {
		if name := field.Tag.Get("weir"); name != "" && !value.IsZero() {
			delete(values, name+"_FILE")
			if values[name] = fmt.Sprint(value); value.Kind() == reflect.Slice {
				values[name] = strings.Join(value.Interface().([]string), ",")
			}
		}
	}
	unknown := variables.Set(values)
	s, err := variables.Check(need)
	mistakes, _ := errors.AsType[settings.Mistakes](err)
	if mistakes = append(unknown, mistakes...); mistakes != nil {
		return nil, withFieldNames(mistakes)
	}
	return s, nil
}

func withFieldNames(mistakes settings.Mistakes) settings.Mistakes {
	for field := range reflect.TypeFor[Config]().Fields() {
		for i, m := range mistakes {
			if m.Variable == field.Tag.Get("weir") {
				mistakes[i].Variable = "Config." + field.Name + " or " + m.Variable
			}
		}
	}
	return mistakes
}

// String shows the fields that are set and hold no secret.
func (c Config) String() string {
	var shown []string
	for field, value := range reflect.ValueOf(c).Fields() {
		if field.IsExported() && field.Tag.Get("json") != "-" && !value.IsZero() {
			shown = append(shown, fmt.Sprint(field.Name, ":", value))
		}
	}
	return "{" + strings.Join(shown, " ") + "}"
}

// GoString is String, for %#v.
func (c Config) GoString() string { return "consumer.Config" + c.String() }
