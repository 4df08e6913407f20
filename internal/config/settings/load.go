package settings

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/kelseyhightower/envconfig"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/extract"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// Need says which variables a program depends on. The others are read too, but a mistake in one
// of them is not reported, and leaves its field unusable or at the default.
type Need int

// What a program can need.
const (
	Worker   Need = iota // everything
	OwnSink              // everything but the sink, which the program brings
	Broker               // the database, the source, and the rest of the pool's definition
	Operator             // the pool, and the database or else the admin API
	Demo                 // the database if one is given, and the HTTP server
	Producer             // the source alone
)

// Load reads the process's environment. What is wrong with it comes back as Mistakes.
func Load(need Need) (*Settings, error) {
	s, err := LoadDespiteMistakes(need)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// LoadDespiteMistakes also returns the settings beside Mistakes. A wrong variable leaves its field
// unusable or at the default.
func LoadDespiteMistakes(need Need) (*Settings, error) {
	var r reader
	all := r.variables()
	if err := envconfig.Process("", &r.environment); err != nil {
		return nil, fmt.Errorf("read environment: %w", err)
	}
	for _, v := range all {
		if v.secret {
			v.file = unquote(os.Getenv(v.name + "_FILE"))
		}
	}
	s := r.settings(need)
	unknown := unknownVariables(os.Environ())
	s.Warnings = r.warnings
	for _, u := range unknown {
		s.Warnings = append(s.Warnings, u.String())
	}
	if len(r.mistakes) > 0 {
		return s, withHints(r.mistakes, unknown)
	}
	return s, nil
}

// Defaults returns every default, whatever the environment. What is required is left empty.
func Defaults() *Settings {
	var r reader
	r.variables()
	return r.settings(Worker)
}

// Logger returns a logger of the chosen level and format.
func (s *Settings) Logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	if s.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// Definition returns what this worker's pool must be. On Kafka it names the group and not the
// topics, so that topics can be added.
func (s *Settings) Definition() store.Definition {
	d := store.Definition{
		Source: "nats:" + s.NATS.Stream, Delay: s.NATS.DelaySubject,
		TenantFrom: s.Extract.TenantFrom(), Shards: s.Shards, Hash: message.ShardHash, Format: message.Format,
	}
	if s.Source == "kafka" {
		d.Source, d.Delay = "kafka:"+s.Kafka.Group, s.Kafka.DelayTopic
	}
	return d
}

// Differences says how a stored pool differs from what this worker's must be.
func (s *Settings) Differences(stored store.Definition) (differences []string) {
	own := s.Definition()
	for _, field := range [][3]string{
		{"source (WEIR_SOURCE, WEIR_NATS_STREAM, WEIR_KAFKA_GROUP)", stored.Source, own.Source},
		{"WEIR_TENANT_FROM", stored.TenantFrom, own.TenantFrom},
		{"delay log (WEIR_DELAY_SUBJECT, WEIR_DELAY_TOPIC)", stored.Delay, own.Delay},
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

func (r *reader) settings(need Need) *Settings {
	switch need {
	case Demo:
		return r.demo()
	case Producer:
		return r.producer()
	}
	worker := need == Worker || need == OwnSink
	remote := need == Operator && !r.DatabaseURL.given()
	s := &Settings{Pool: r.pool()}

	switch {
	case !remote:
		s.DatabaseURL = r.database(&r.DatabaseURL, r.required(&r.DatabaseURL, "a URL such as postgres://user:password@host/db"))
	case !r.AdminURL.given():
		r.fail(&r.DatabaseURL, "or %s is required: a Postgres URL, or a worker's such as http://127.0.0.1:8080", r.AdminURL.name)
	}

	r.ignoring = need == Operator
	r.source(s)
	s.Extract = r.rules(s.Source, worker)

	r.ignoring = need != Worker
	if need != OwnSink {
		s.Sink = r.sink(s)
	}
	needsSink := need == Worker
	r.ignoring = need == Operator || s.Source != "nats" && (!needsSink || s.Sink.Kind != "nats")
	r.natsConnection(&s.NATS)
	r.ignoring = need == Operator || s.Source != "kafka" && (!needsSink || s.Sink.Kind != "kafka" || s.Sink.OwnCluster)
	r.kafkaConnection(&s.Kafka, &r.Kafka, s.Pool)
	if s.Sink.Kind == "kafka" && !s.Sink.OwnCluster {
		s.Sink.Kafka = s.Kafka
	}

	r.ignoring = !worker
	r.tuning(s)
	r.observing(s)
	r.ignoring = !worker && !remote
	r.tokens(s, worker)
	r.ignoring = !remote
	s.AdminURL = r.adminURL()
	return s
}

var poolName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func (r *reader) pool() string {
	name := r.text(&r.Pool)
	if !poolName.MatchString(name) {
		r.reject(&r.Pool, "must be up to 64 ASCII letters, digits, - and _, starting with a letter or digit")
		return r.Pool.fallback
	}
	return name
}

// database does not pass on pgx's error, which masks only the passwords that it recognises.
func (r *reader) database(v *variable, text string) Secret {
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	_, err := pgxpool.ParseConfig(text)
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		r.fail(v, "names a certificate or other file that cannot be read: %v", withoutPath(err))
	} else if err != nil || foreignScheme(text) {
		r.fail(v, "is not a Postgres URL such as postgres://user:password@host:5432/db?sslmode=require; "+
			"percent-encode special characters in the password")
	}
	return Secret(text)
}

func foreignScheme(text string) bool {
	scheme, _, ok := strings.Cut(text, "://")
	return ok && !strings.Contains(scheme, "=") && scheme != "postgres" && scheme != "postgresql"
}

// rules checks each variable alone, so that a mistake gets its name.
func (r *reader) rules(source string, worker bool) extract.Rules {
	var texts [4]string
	for i, v := range []*variable{&r.TenantFrom, &r.TenantFallback, &r.CostFrom, &r.OrderBy} {
		var alone [4]string
		alone[i] = r.text(v)
		rules, err := extract.Parse(alone[0], alone[1], alone[2], alone[3])
		switch {
		case err == nil && source == "kafka" && rules.ReadsSubject():
			err = errors.New("messages on Kafka have no subject")
		case err == nil && source == "nats" && rules.ReadsKey():
			err = errors.New("messages on NATS have no key")
		}
		if err == nil {
			texts[i] = alone[i]
		} else if worker || v == &r.TenantFrom {
			r.fail(v, "is wrong: %v", err)
		}
	}
	rules, _ := extract.Parse(texts[0], texts[1], texts[2], texts[3]) // each was checked above
	return rules
}

func (r *reader) tuning(s *Settings) {
	if r.DefaultLimit.given() {
		if limits, err := throttle.Parse(r.text(&r.DefaultLimit)); err != nil {
			r.fail(&r.DefaultLimit, "is wrong: %v", err)
		} else {
			s.Default.Limit = &limits
		}
	}
	if r.DefaultConcurrency.given() {
		if n := r.integer(&r.DefaultConcurrency, 1, policy.MaxConcurrency); n > 0 {
			s.Default.Concurrency = &n
		}
	}
	s.SinkTimeout = r.duration(&r.SinkTimeout, time.Millisecond, time.Hour)
	s.MaxAttempts = r.integer(&r.MaxAttempts, 1, 10_000)
	s.DrainTimeout = r.duration(&r.DrainTimeout, time.Millisecond, time.Hour)
	s.Slots = r.integer(&r.Slots, 1, 100_000)
	s.Buffer = r.size(&r.Buffer, 64<<10, 1<<40)
	s.Hold = r.duration(&r.Hold, time.Millisecond, 10*time.Minute)
	s.LeaseTTL = r.duration(&r.LeaseTTL, 2*time.Second, 10*time.Minute)
	s.CounterRetention = r.retention(&r.CounterRetention)
	s.DeadLetterRetention = r.retention(&r.DeadLetterRetention)
}

func (r *reader) observing(s *Settings) {
	s.HTTPAddr = r.text(&r.HTTPAddr)
	if isPort(s.HTTPAddr) {
		s.HTTPAddr = "127.0.0.1:" + s.HTTPAddr
	}
	if !isHostPort(s.HTTPAddr) {
		r.reject(&r.HTTPAddr, "is not HOST:PORT, such as 127.0.0.1:8080 or :8080")
	}
	s.MetricsTop = r.integer(&r.MetricsTop, 0, 1000)
	s.MetricsTenants = splitList(r.text(&r.MetricsTenants), isCommaOrNewline)
	for _, tenant := range s.MetricsTenants {
		if err := message.CheckTenant(tenant); err != nil {
			r.fail(&r.MetricsTenants, "is wrong: %v", err)
		}
	}
	if len(s.MetricsTenants) > 1000 {
		r.fail(&r.MetricsTenants, "lists more than 1000 tenants")
	}
	s.LogLevel = map[string]slog.Level{
		"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "warning": slog.LevelWarn, "error": slog.LevelError,
	}[r.choice(&r.LogLevel, "debug", "info", "warn", "warning", "error")]
	s.LogJSON = r.choice(&r.LogFormat, "json", "text") == "json"
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

func isHostPort(text string) bool {
	host, port, err := net.SplitHostPort(text)
	return err == nil && isPort(port) && !strings.ContainsAny(host, "/@ ")
}

func (r *reader) tokens(s *Settings, serving bool) {
	token := func(v *variable) Secret {
		text := strings.TrimSpace(r.text(v))
		if strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' }) {
			r.fail(v, "must be one line of printable ASCII, since it travels in a header")
		}
		if serving && text != "" && len(text) < 16 {
			r.warn(v, "is shorter than 16 characters, and easy to guess")
		}
		return Secret(text)
	}
	s.AdminToken, s.ViewerToken = token(&r.AdminToken), token(&r.ViewerToken)
	if serving && s.AdminToken != "" && s.AdminToken == s.ViewerToken {
		r.fail(&r.ViewerToken, "equals %s, which would give viewers full access", r.AdminToken.name)
	}
}

func (r *reader) adminURL() string {
	text := r.text(&r.AdminURL)
	if text == "" {
		return ""
	}
	u, err := url.Parse(text)
	if err != nil || policy.CheckURL(text) != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		r.fail(&r.AdminURL, "is not a URL such as http://127.0.0.1:8080, with no credentials or query; the token goes in %s", r.AdminToken.name)
		return ""
	}
	return strings.TrimRight(text, "/")
}
