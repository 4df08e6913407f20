package doctor

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/broker/kafkabroker"
	"github.com/weir/weir/internal/broker/natsbroker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/store/postgres"
)

const (
	// tenantMark stands for {tenant}, and is legal in every part of a URL.
	tenantMark = "weir0tenant0mark"
	// expiresSoon is how close to its end a certificate gets a warning.
	expiresSoon = 14 * 24 * time.Hour
)

func inspectSink(ctx context.Context, s *settings.Settings, r finding.Report) {
	target := string(s.Sink.Target)
	switch s.Sink.Kind {
	case "http":
		inspectHTTP(ctx, s, r)
	case "nats":
		natsbroker.InspectSink(ctx, natsbroker.Config{Server: wiring.NATSServer(s.NATS), Pool: s.Pool, Shards: s.Shards, SinkSubject: target}, r)
	case "kafka":
		kafkabroker.InspectSink(ctx, wiring.KafkaSinkCluster(s.Sink), target, r)
	case "postgres":
		inspectTable(ctx, string(s.Sink.DatabaseURL), target, r)
	default:
		r.OK("connection", "standard output")
	}
}

// inspectHTTP connects and shakes hands. It shows the URL's host alone, since the rest may be secret.
func inspectHTTP(ctx context.Context, s *settings.Settings, r finding.Report) {
	_, closeSink, err := wiring.OpenSink(ctx, s, slog.New(slog.DiscardHandler)) // an HTTP sink connects only to send
	if r.Failed("URL", err, "correct it; docs/sinks.md has the forms") {
		return
	}
	closeSink()
	if s.Sink.Webhooks {
		r.OK("connection", "each tenant has its own URL; none was tried")
		return
	}
	u, err := url.Parse(strings.ReplaceAll(string(s.Sink.Target), "{tenant}", tenantMark))
	if err != nil || strings.Contains(u.Host, tenantMark) {
		r.Warn("connection", "not tried, since the host depends on the tenant", "check that each tenant's host resolves and answers")
		return
	}
	if proxy, err := http.ProxyFromEnvironment(&http.Request{URL: u}); err != nil || proxy != nil {
		r.Warn("connection", "not tried, since requests to "+u.Host+" go through a proxy", "check the proxy, or list the host in NO_PROXY")
		return
	}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme))
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if r.Failed("connection", err, "check that the sink runs, and the host and port in WEIR_SINK") {
		return
	}
	defer conn.Close()
	r.OK("connection", "%s; no request was sent", u.Host)
	switch {
	case u.Scheme == "https":
		inspectTLS(ctx, conn, u.Hostname(), s.Sink.TLS, r)
	case !conn.RemoteAddr().(*net.TCPAddr).IP.IsLoopback() && (u.User != nil || len(s.Sink.Headers) > 0):
		r.Warn("TLS", "the sink's headers or password travel in the clear", "use https:// in WEIR_SINK")
	}
}

func inspectTLS(ctx context.Context, conn net.Conn, host string, own *tls.Config, r finding.Report) {
	config := cmp.Or(own, &tls.Config{}).Clone()
	config.ServerName = cmp.Or(config.ServerName, host)
	client := tls.Client(conn, config)
	if r.Failed("TLS", client.HandshakeContext(ctx), "check the scheme and host in WEIR_SINK, and the WEIR_SINK_TLS_ settings") {
		return
	}
	defer client.Close()
	state := client.ConnectionState()
	end := state.PeerCertificates[0].NotAfter
	detail := fmt.Sprintf("%s, with a certificate until %s", tls.VersionName(state.Version), end.UTC().Format(time.DateOnly))
	if time.Until(end) < expiresSoon {
		r.Warn("TLS", detail, "renew the sink's certificate")
	} else {
		r.OK("TLS", "%s", detail)
	}
}

var namePart = regexp.MustCompile(`"(?:[^"]|"")+"|[^."]+`)

// selectTable takes the table's name and, if that has one, its schema's.
const selectTable = `
SELECT t IS NOT NULL, pg_is_in_recovery() OR current_setting('transaction_read_only')::bool, CASE
	WHEN t IS NOT NULL THEN has_table_privilege(t, 'INSERT') AND has_table_privilege(t, 'SELECT')
	WHEN $2 = '' THEN coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)
	ELSE coalesce(has_schema_privilege(to_regnamespace(nullif($2, '')), 'CREATE'), has_database_privilege(current_database(), 'CREATE'))
END FROM to_regclass($1) t`

// inspectTable does not open the sink, which would create the table.
func inspectTable(ctx context.Context, databaseURL, table string, r finding.Report) {
	const fix = "check that Postgres runs, and WEIR_SINK_DATABASE_URL or else WEIR_DATABASE_URL"
	db, err := postgres.NewPool(databaseURL)
	if r.Failed("connection", err, fix) {
		return
	}
	defer db.Close()
	if r.Failed("connection", db.Ping(ctx), fix) {
		return
	}
	names := namePart.FindAllString(table, -1)
	for i, name := range names {
		if !strings.HasPrefix(name, `"`) {
			names[i] = pgx.Identifier{strings.TrimSpace(name)}.Sanitize()
		}
	}
	var schema string
	if len(names) > 1 {
		schema = names[0]
	}
	table = strings.Join(names, ".")
	var exists, readOnly, allowed bool
	switch err := db.QueryRow(ctx, selectTable, table, schema).Scan(&exists, &readOnly, &allowed); {
	case r.Failed("table", err, "check the name in WEIR_SINK, and the right to use its schema"):
	case readOnly:
		r.Fail("table", "the sink's database is read-only", "name the primary in WEIR_SINK_DATABASE_URL")
	case exists && !allowed:
		r.Fail("table", "the user cannot write and read "+table, "grant it INSERT and SELECT on the table")
	case !allowed:
		r.Fail("table", table+" does not exist, and the user cannot create it", "grant it CREATE on the schema")
	case exists:
		r.OK("table", "%s is writable; a worker checks its columns at start", table)
	default:
		r.OK("table", "%s is not there yet; a worker creates it", table)
	}
}
