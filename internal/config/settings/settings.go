// Package settings reads Weir's environment variables.
package settings

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"time"

	"github.com/weir/weir/internal/message/extract"
	"github.com/weir/weir/internal/policy"
)

// Secret is text that prints, logs and marshals as a placeholder. Convert it to string to use it.
type Secret string

// Settings are checked and complete.
type Settings struct {
	Pool        string
	DatabaseURL Secret

	// Source is "nats" or "kafka". NATS and Kafka are filled as far as source and sink need them.
	Source string
	NATS   NATS
	Kafka  Kafka
	// StartLatest makes a new pool skip the messages it finds waiting.
	StartLatest   bool
	DelayMaxBytes int64

	Extract extract.Rules
	// Default holds the limit and concurrency that the environment sets, if any.
	Default policy.Settings

	Sink         Sink
	SinkTimeout  time.Duration
	MaxAttempts  int
	DrainTimeout time.Duration

	Slots    int
	Buffer   int64
	Hold     time.Duration
	Shards   int
	LeaseTTL time.Duration

	// CounterRetention and DeadLetterRetention are zero for ever.
	CounterRetention, DeadLetterRetention time.Duration

	HTTPAddr                string
	AdminURL                string
	AdminToken, ViewerToken Secret
	// MetricsTop and MetricsTenants choose the tenants that get their own series.
	MetricsTop     int
	MetricsTenants []string

	LogLevel slog.Level
	LogJSON  bool

	// Warnings are for the log, such as unknown variables.
	Warnings []string
}

// NATS says how to reach NATS, and what to read there.
type NATS struct {
	// URL may list several servers, and may hold a password.
	URL             Secret
	User            string
	Password, Token Secret
	// Creds is the content of a .creds file, NKey a seed.
	Creds, NKey Secret
	TLS         *tls.Config
	// Domain is the JetStream domain, if any.
	Domain string

	Stream       string
	Subjects     []string
	DelaySubject string
}

// Kafka says how to reach Kafka, and what to read there.
type Kafka struct {
	Brokers []string
	TLS     *tls.Config
	// SASL is "", "plain", "scram-sha-256" or "scram-sha-512".
	SASL     string
	User     string
	Password Secret

	Topics     []string
	Group      string
	DelayTopic string
}

// Sink says where to deliver.
type Sink struct {
	// Kind is "http", "nats", "kafka", "postgres" or "stdout"; "" if the program brings its own.
	Kind string
	// Target is the URL, subject, topic or table. A URL may hold a secret.
	Target Secret
	// Headers, TLS and SigningSecrets are for HTTP.
	Headers        http.Header
	TLS            *tls.Config
	SigningSecrets []Secret
	// DatabaseURL is for Postgres. It defaults to Weir's own.
	DatabaseURL Secret
}
