package settings

import (
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
)

// Need says which variables a program depends on. The others are read too, but a mistake in one
// of them is not reported, and leaves its field unusable or at the default.
type Need int

// What a program can need.
const (
	Worker   Need = iota // everything
	OwnSink              // everything but the sink, which the program brings
	InMemory             // as OwnSink, but no server and no token
	Broker               // the database, the source, and the rest of the pool's definition
	Operator             // the pool, and the database or else the admin API
	Demo                 // the database if one is given, and the HTTP server
	Producer             // the source alone
)

// Load reads the process's environment. What is wrong with it comes back as Mistakes, beside
// settings in which a wrong variable has left its field unusable or at the default.
func Load(need Need) (*Settings, error) {
	e, err := FromEnv()
	if err != nil {
		return nil, err
	}
	return e.Check(need)
}

// LoadDemo is Load(Demo), with the variables that describe the demo's own pool.
func LoadDemo(own map[string]string) (*Settings, error) {
	e, err := FromEnv()
	if err != nil {
		return nil, err
	}
	e = e.forDemo()
	if unknown := e.Set(own); len(unknown) > 0 {
		return nil, unknown
	}
	return e.check(Demo)
}

// Check is Load for variables that may have been set by a program.
func (e Variables) Check(need Need) (*Settings, error) {
	if need == Demo {
		e = e.forDemo()
	}
	return e.check(need)
}

func (e Variables) check(need Need) (*Settings, error) {
	r := reader{Variables: &e, files: map[string]string{}, log: new(atomic.Pointer[slog.Logger])}
	r.log.Store(slog.New(slog.DiscardHandler))
	s := &Settings{DB: e.DB, log: r.log}
	r.settings(s, need)
	s.Warnings = r.warnings
	for _, u := range e.unknown {
		s.Warnings = append(s.Warnings, u.String())
	}
	if len(r.mistakes) > 0 {
		return s, withHints(r.mistakes, e.unknown)
	}
	return s, nil
}

// forDemo keeps the demo's own pool clear of an environment that describes a real one.
func (e Variables) forDemo() Variables {
	d := Unset()
	d.DatabaseURL, d.HTTPAddr, d.AdminToken, d.ViewerToken = e.DatabaseURL, e.HTTPAddr, e.AdminToken, e.ViewerToken
	d.MetricsTop, d.MetricsTenants, d.LogLevel, d.LogFormat, d.unknown = e.MetricsTop, e.MetricsTenants, e.LogLevel, e.LogFormat, e.unknown
	return d
}

// Logger returns a logger of the chosen level and format.
func (s *Settings) Logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	if s.LogJSON {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

// settings reads everything, and heeds the mistakes in what is needed.
func (r *reader) settings(s *Settings, need Need) {
	offline := need == InMemory
	if offline {
		need = OwnSink
	}
	heed := func(needs ...Need) { r.ignoring = !slices.Contains(needs, need) }
	heed(Worker, OwnSink, Broker, Operator, Producer)
	s.Pool = r.pool()

	remote := need == Operator && !r.DatabaseURL.given()
	r.ignoring = need == Producer || r.DB != nil || offline
	s.DatabaseURL, s.database = renewable(r, func(r *reader) Secret { return r.database(&r.DatabaseURL) })
	if remote && !r.AdminURL.given() {
		r.fail(&r.DatabaseURL, "or %s is required: a Postgres URL, or a worker's such as http://127.0.0.1:8080", r.AdminURL.name)
	} else if !r.DatabaseURL.given() && !remote && need != Demo {
		r.fail(&r.DatabaseURL, "is required: a URL such as postgres://user:password@host/db")
	}

	r.ignoring = need == Producer || remote || offline
	s.SecretsKeys = following(r, (*reader).secretsKeys)

	heed(Worker, OwnSink, Broker, Producer)
	r.source(s)
	heed(Worker, OwnSink, Broker)
	s.Extract = r.rules(s.Source, need != Broker)

	if heed(Worker); need == Worker || need == Broker || need == Demo {
		s.Sink, s.Sink.renewal = renewable(r, func(r *reader) Sink { return r.sink(s) })
	}
	if need == Worker || need == OwnSink {
		r.warnOfHTTPOnly(s.Sink, need)
	}
	if heed(Worker, OwnSink, Demo); !r.ignoring && !offline {
		r.receipts(s)
	}
	uses := func(broker string) bool {
		return s.Source == broker && need != Operator && need != Demo || need == Worker && s.Sink.isOn(broker) || s.Receipts.isOn(broker)
	}
	r.ignoring = !uses("nats") || offline
	source := s.NATS
	s.NATS, s.NATS.renewal = renewable(r, func(r *reader) NATS { return r.natsConnection(source) })
	r.ignoring = !uses("kafka") || offline
	r.kafkaConnection(&s.Kafka, &r.Kafka)
	for _, sink := range []*Sink{&s.Sink, &s.Receipts} {
		if sink.isOn("kafka") {
			sink.Kafka = s.Kafka
		}
	}

	heed(Worker, OwnSink)
	if r.tuning(s); s.Sink.Webhooks {
		r.webhookDefaults(s)
	}
	heed(Worker, OwnSink, Demo)
	r.observing(s, need)
	serving := !r.ignoring
	r.ignoring = !serving && !remote || offline
	s.Tokens, s.tokens = renewable(r, func(r *reader) Tokens { return r.tokens(serving) })
	r.ignoring = !remote
	s.AdminURL = r.adminURL()
}

var poolName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func (r *reader) pool() string {
	name := r.text(&r.Pool)
	if !poolName.MatchString(name) {
		r.reject(&r.Pool, "must be up to 64 ASCII letters, digits, - and _, starting with a letter or digit")
		return r.Pool.tags.Get("default")
	}
	return name
}

// pooled fills in the pool's name.
func (r *reader) pooled(v *text) string {
	return strings.ReplaceAll(v.value, "<pool>", r.pool())
}

// database does not pass on pgx's error, which masks only the passwords that it recognises.
func (r *reader) database(v *text) Secret {
	text := strings.TrimSpace(r.text(v))
	if text == "" {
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

func (r *reader) secretsKeys() seal.Keys {
	keys, err := seal.Parse(splitList(r.text(&r.SecretsKey), isSeparator))
	if err != nil {
		r.fail(&r.SecretsKey, "is wrong: %v", err)
	}
	return keys
}

func foreignScheme(text string) bool {
	scheme, _, ok := strings.Cut(text, "://")
	return ok && !strings.Contains(scheme, "=") && scheme != "postgres" && scheme != "postgresql"
}

// defaultMaxCalls applies unless WEIR_SLOTS is set: whoever sets that relies on it as a bound.
const defaultMaxCalls = 4096

func (r *reader) tuning(s *Settings) {
	if limits := get(r, &r.DefaultLimit); r.DefaultLimit.given() && r.DefaultLimit.err == nil {
		s.Default.Limit = &limits
	}
	if n := get(r, &r.DefaultConcurrency); n > 0 {
		s.Default.Concurrency = &n
	}
	s.SinkTimeout, s.MaxAttempts, s.DrainTimeout = get(r, &r.SinkTimeout), get(r, &r.MaxAttempts), get(r, &r.DrainTimeout)
	s.Slots, s.Buffer, s.Hold, s.LeaseTTL = get(r, &r.Slots), get(r, &r.Buffer), get(r, &r.Hold), get(r, &r.LeaseTTL)
	if s.MaxCalls = defaultMaxCalls; r.Slots.given() {
		s.MaxCalls = s.Slots
	}
	s.BusyScope = delivery.Scope(get(r, &r.BusyScope))
	s.CounterRetention, s.DeadLetterRetention = get(r, &r.CounterRetention), get(r, &r.DeadLetterRetention)
	s.UsageRetention, s.HistoryRetention = get(r, &r.UsageRetention), get(r, &r.HistoryRetention)
	s.TenantRetention = get(r, &r.TenantRetention)
}

// observing leaves the demo's address empty unless it was given.
func (r *reader) observing(s *Settings, need Need) {
	switch addr := r.HTTPAddr.value; {
	case need == Demo && !r.HTTPAddr.given(), need != Demo && strings.EqualFold(addr, "off"):
	case isPort(addr):
		s.HTTPAddr = "127.0.0.1:" + addr
	case isHostPort(addr):
		s.HTTPAddr = addr
	default:
		r.reject(&r.HTTPAddr, "is not HOST:PORT, such as 127.0.0.1:8080 or :8080")
	}
	s.MetricsTop = get(r, &r.MetricsTop)
	s.MetricsTenants = splitList(r.text(&r.MetricsTenants), isCommaOrNewline)
	for _, tenant := range s.MetricsTenants {
		if err := message.CheckTenant(tenant); err != nil {
			r.fail(&r.MetricsTenants, "is wrong: %v", err)
		}
	}
	if len(s.MetricsTenants) > 1000 {
		r.fail(&r.MetricsTenants, "lists more than 1000 tenants")
	}
	_ = s.LogLevel.UnmarshalText([]byte(strings.TrimSuffix(get(r, &r.LogLevel), "ing"))) // it is one of slog's names
	s.LogJSON = get(r, &r.LogFormat) == "json"
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

func isHostPort(text string) bool {
	host, port, err := net.SplitHostPort(text)
	return err == nil && isPort(port) && !strings.ContainsAny(host, "/@ ")
}

func (r *reader) tokens(serving bool) Tokens {
	token := func(v *text) Secret {
		text := strings.TrimSpace(r.text(v))
		if strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' }) {
			r.fail(v, "must be one line of printable ASCII, since it travels in a header")
		}
		if serving && text != "" && len(text) < 16 {
			r.warnings = append(r.warnings, v.name+" is shorter than 16 characters, and easy to guess")
		}
		return Secret(text)
	}
	t := Tokens{token(&r.AdminToken), token(&r.ViewerToken)}
	if serving && t.AdminToken != "" && t.AdminToken == t.ViewerToken {
		r.fail(&r.ViewerToken, "equals %s, which would give viewers full access", r.AdminToken.name)
	}
	return t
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
