// Package settings reads Weir's environment variables.
package settings

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/nats-io/nats.go"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/extract"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
)

// Secret is text that prints, logs and marshals as a placeholder. Convert it to string to use it.
type Secret string

// Settings are checked and complete.
type Settings struct {
	Pool        string
	DatabaseURL Secret
	// DB, if set, is a program's own way to the database.
	DB *pgxpool.Pool `json:"-"`
	// SecretsKeys gives the keys that encrypt the secrets of rules, as they are on disk now.
	SecretsKeys func() seal.Keys `json:"-"`

	// Source is "nats" or "kafka". NATS and Kafka are filled as far as source and sink need them.
	Source string
	NATS   NATS
	Kafka  Kafka
	// StartLatest makes a new pool skip the messages it finds waiting.
	StartLatest   bool
	DelayMaxBytes int64
	// DelayRecords is "packed", "single", or "" to leave it to the pool.
	DelayRecords string

	Extract extract.Rules
	// Default holds the limit and concurrency that the environment sets, if any.
	Default policy.Settings

	Sink         Sink
	SinkTimeout  time.Duration
	MaxAttempts  int
	DrainTimeout time.Duration

	// Receipts has no Kind if none are kept. ReceiptBody is how many bytes of an answer they keep, and 0 without them.
	Receipts    Sink
	ReceiptBody int
	BusyScope   delivery.Scope

	// MaxCalls is how far calls that linger may raise those in flight above Slots.
	MaxCalls int
	Slots    int
	Buffer   int64
	Hold     time.Duration
	Shards   int
	LeaseTTL time.Duration

	// A retention is zero for ever.
	CounterRetention, UsageRetention, TenantRetention, HistoryRetention, DeadLetterRetention time.Duration

	// HTTPAddr is empty for no server.
	HTTPAddr string
	AdminURL string
	Tokens
	// MetricsTop and MetricsTenants choose the tenants that get their own series.
	MetricsTop     int
	MetricsTenants []string

	LogLevel slog.Level
	LogJSON  bool

	// Warnings are for the log, such as unknown variables.
	Warnings []string

	database *renewal[Secret]
	tokens   *renewal[Tokens]
	log      *atomic.Pointer[slog.Logger]
}

// Tokens open the API. Either may be empty.
type Tokens struct{ AdminToken, ViewerToken Secret }

// NATS says how to reach NATS, and what to read there.
type NATS struct {
	// Conn, if set, is a program's own connection.
	Conn *nats.Conn `json:"-"`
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

	renewal *renewal[NATS]
}

// Kafka says how to reach a cluster, and what to read there.
type Kafka struct {
	Brokers  []string
	ClientID string
	// CurrentTLS gives the configuration for one new connection, with the certificates that are on
	// disk now. It is nil without TLS.
	CurrentTLS func() *tls.Config `json:"-"`
	// SASL is "", "plain", "scram-sha-256", "scram-sha-512" or "oauthbearer".
	SASL string
	User string
	// Credential gives the password or bearer token for one sign-in. It is nil without SASL.
	Credential func(context.Context) (string, error) `json:"-"`
	// Extensions go with a bearer token.
	Extensions map[string]string
	// Compression is "zstd", "lz4", "snappy", "gzip" or "none".
	Compression string

	Topics      []string
	Group, Rack string
	// SessionTimeout is zero unless it was given.
	SessionTimeout time.Duration

	DelayTopic, InboxTopic string
	// ReplicationFactor, which is zero unless it was given, and TopicConfig are for those two
	// topics. An empty value leaves that config out.
	ReplicationFactor int
	TopicConfig       map[string]string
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
	// MethodFrom, PathFrom, Outcome and SettleFrom are checked rules for HTTP.
	MethodFrom, PathFrom, Outcome, SettleFrom string
	// Webhooks makes an HTTP sink with no Target. The rest are as in sinks.HTTPConfig.
	Webhooks    bool
	AllowNets   []netip.Prefix
	PassHeaders []string
	TenantTLS   *tls.Config
	// DatabaseURL is for Postgres. It defaults to Weir's own, and is empty for Settings.DB.
	DatabaseURL Secret
	// Kafka is the way to a Kafka sink's cluster. It equals Settings.Kafka, unless OwnCluster is set.
	Kafka      Kafka
	OwnCluster bool

	renewal *renewal[Sink]
}
