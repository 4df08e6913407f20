package settings

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

const (
	database = "WEIR_DATABASE_URL=postgres://weir:hunter2@db/weir"
	onNATS   = database + "|WEIR_NATS_STREAM=JOBS|WEIR_SINK=http://sink/{tenant}?key=hunter2|"
	onKafka  = database + "|WEIR_SOURCE=kafka|WEIR_KAFKA_BROKERS=k|WEIR_KAFKA_TOPICS=jobs|WEIR_SINK=stdout|"
)

// load runs Load on NAME=VALUE entries joined by |, and no other variable of Weir's.
func load(t *testing.T, need Need, entries string) (*Settings, error) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "WEIR_") {
			t.Setenv(name, "")
		}
	}
	for entry := range strings.SplitSeq(entries, "|") {
		if name, value, ok := strings.Cut(entry, "="); ok {
			t.Setenv(name, value)
		}
	}
	return Load(need)
}

func loaded(t *testing.T, need Need, entries string) *Settings {
	t.Helper()
	s, err := load(t, need, entries)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDefaults(t *testing.T) {
	got := loaded(t, Worker, onNATS+"WEIR_SLOTS=|WEIR_HOLD=\"\"|USER=u|URL=x|TIMEOUT=x|SOURCE=x|WEIR_TEST_X=1|WEIR_PORT=tcp://10.0.0.1:80|"+
		"WEIR_SERVICE_HOST=h|WEIR_SERVICE_PORT_HTTP=80|WEIR_NATS_PORT_4222_TCP_ADDR=h")
	if want := (store.Definition{Source: "nats:JOBS", TenantFrom: "header:Tenant", Delay: "weir.default.delay", Shards: 16, Hash: "xxh64", Format: 1, Packed: true}); got.Definition() != want {
		t.Errorf("definition = %+v", got.Definition())
	}
	t.Setenv("WEIR_SLOTS", "1")
	want, _ := Unset().Check(Worker)
	if want.Slots != 512 || want.Buffer != 64<<20 || want.CounterRetention != 7*24*time.Hour || want.DeadLetterRetention != 0 || !want.LogJSON {
		t.Errorf("defaults = %+v", want)
	}
	want.DatabaseURL, want.NATS.Stream = "postgres://weir:hunter2@db/weir", "JOBS"
	want.Sink = Sink{Kind: "http", Target: "http://sink/{tenant}?key=hunter2"}
	if keys := got.SecretsKeys(); len(keys) != 0 {
		t.Errorf("keys = %v", keys.IDs())
	}
	want.log, want.SecretsKeys, got.SecretsKeys = got.log, nil, nil
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestValuesAsTyped(t *testing.T) {
	s := loaded(t, Worker, onKafka+`WEIR_POOL="mail"|WEIR_SOURCE= Kafka |WEIR_KAFKA_BROKERS=a:1, b ,|WEIR_KAFKA_TOPICS="x", "y"|WEIR_START=LATEST|`+
		`WEIR_KAFKA_SASL=SCRAM_SHA_512|WEIR_KAFKA_USER=u|WEIR_KAFKA_TLS=Yes|WEIR_DELAY_MAX_BYTES=10 GB|WEIR_SLOTS=010|WEIR_DEFAULT_LIMIT='100 per second'|`+
		`WEIR_DEAD_LETTER_RETENTION=2 Days|WEIR_HTTP_ADDR=9090|WEIR_METRICS_TENANTS=a b, c|WEIR_SINK=Postgres: out|WEIR_TENANT_FROM=KEY|`+
		`WEIR_KAFKA_PASSWORD_FILE=`+file(t, "'p w' \r\n"))
	got := fmt.Sprintln(s.Definition(), s.Kafka.Brokers, s.Kafka.Topics, s.StartLatest, s.Kafka.SASL, s.Kafka.CurrentTLS != nil, s.DelayMaxBytes, s.Slots,
		s.Default.Limit, s.DeadLetterRetention, s.HTTPAddr, len(s.MetricsTenants), s.Sink.Kind, string(s.Sink.Target))
	want := "{kafka:weir-mail key weir-mail-delay 16 xxh64 1 true} [a:1 b:9092] [x y] true scram-sha-512 true 10000000000 10 100/s 48h0m0s 127.0.0.1:9090 2 postgres out\n"
	if password, _ := s.Kafka.Credential(t.Context()); got != want || password != "'p w' " || s.Sink.DatabaseURL != s.DatabaseURL {
		t.Errorf("got  %swant %s", got, want)
	}
}

func TestMistakesAreNamedTogether(t *testing.T) {
	for _, c := range []struct {
		need          Need
		entries, want string
	}{
		{Worker, "", "DATABASE_URL NATS_STREAM SINK"},
		{OwnSink, "WEIR_SINK=x", "DATABASE_URL NATS_STREAM"},
		{Broker, database + "|WEIR_SLOTS=x|WEIR_COST_FROM=x|WEIR_SINK=kafka:x|WEIR_SHARDS=257", "NATS_STREAM SHARDS"},
		{Operator, "WEIR_SOURCE=x", "DATABASE_URL"},
		{Operator, database + "|WEIR_SOURCE=x|WEIR_ADMIN_URL=x|WEIR_ADMIN_TOKEN_FILE=/missing", ""},
		{Operator, "WEIR_ADMIN_URL=http://u:hunter2@h|WEIR_ADMIN_TOKEN_FILE=hunter2", "ADMIN_TOKEN ADMIN_URL"},
		{Operator, "WEIR_ADMIN_URL=http://h", ""},
		{Worker, onNATS + "WEIR_NATS_STREAM=|WEIR_HOLD=5", "HOLD NATS_STREAM"},
		{Worker, onNATS + "WEIR_POOL=a.b|WEIR_LEASE_TTL=1s|WEIR_BUFFER=64|WEIR_DEFAULT_LIMIT=100|WEIR_LOG_LEVEL=x", "BUFFER DEFAULT_LIMIT LEASE_TTL LOG_LEVEL POOL"},
		{Worker, onNATS + "WEIR_TENANT_FROM=key|WEIR_COST_FROM=x|WEIR_ORDER_BY=x|WEIR_NATS_SUBJECTS=a.>.b", "COST_FROM NATS_SUBJECTS ORDER_BY TENANT_FROM"},
		{Worker, onNATS + "WEIR_DATABASE_URL=postgres://u:hunter2%@h|WEIR_NATS_URL=http://u:hunter2@h|WEIR_SINK=http://u:hunter2@", "DATABASE_URL NATS_URL SINK"},
		{Worker, onNATS + "WEIR_SINK_HEADERS=Bearer hunter2|WEIR_SINK_SIGNING_SECRETS=hunter2|WEIR_NATS_CREDS=hunter2", "NATS_CREDS SINK_HEADERS SINK_SIGNING_SECRETS"},
		{Worker, onNATS + "WEIR_NATS_NKEY=hunter2|WEIR_NATS_PASSWORD=hunter2|WEIR_NATS_TLS_KEY=-----BEGIN hunter2", "NATS_NKEY NATS_TLS_CERT NATS_USER"},
		{Worker, onNATS + "WEIR_DATABASE_URL_FILE=" + file(t, "postgres://h") + "|WEIR_ADMIN_TOKEN_FILE=" + file(t, "\n"), "ADMIN_TOKEN DATABASE_URL"},
		{Worker, onNATS + "WEIR_ADMIN_TOKEN=hunter2|WEIR_VIEWER_TOKEN=hunter2|WEIR_HTTP_ADDR=http://h:80", "HTTP_ADDR VIEWER_TOKEN"},
		{Worker, onNATS + "WEIR_CLASS_FROM=key|WEIR_ID_FROM=cel:key|WEIR_SINK_PATH_FROM=key|WEIR_SINK_METHOD_FROM=cel:'POTS'|WEIR_SINK_OUTCOME=json:ok|WEIR_SETTLE_FROM=bytes",
			"CLASS_FROM ID_FROM SETTLE_FROM SINK_METHOD_FROM SINK_OUTCOME SINK_PATH_FROM"},
		{Worker, onKafka + "WEIR_COST_FROM=cel:size(subject)|WEIR_TENANT_FROM=cel:answer.status|WEIR_ORDER_BY=cel:key", "COST_FROM TENANT_FROM"},
		{Worker, onNATS + "WEIR_SINK=nats://u:hunter2@h", "SINK"},
		{Worker, onNATS + "WEIR_SINK=kafka:out", "KAFKA_BROKERS"},
		{Worker, onKafka + "WEIR_SINK=kafka:{tenant}|WEIR_DELAY_TOPIC=jobs|WEIR_KAFKA_PASSWORD=hunter2", "DELAY_TOPIC KAFKA_SASL SINK"},
		{Worker, onKafka + "WEIR_KAFKA_INBOX_TOPIC=jobs|WEIR_KAFKA_COMPRESSION=zip|WEIR_KAFKA_TOPIC_CONFIG=compact", "KAFKA_COMPRESSION KAFKA_INBOX_TOPIC KAFKA_TOPIC_CONFIG"},
		{Worker, onKafka + "WEIR_KAFKA_INBOX_TOPIC=x|WEIR_DELAY_TOPIC=x|WEIR_KAFKA_TOPIC_CONFIG=a=1,a=2", "KAFKA_INBOX_TOPIC KAFKA_TOPIC_CONFIG"},
		{Worker, onKafka + "WEIR_SINK=kafka:weir-default-inbox|WEIR_KAFKA_REPLICATION_FACTOR=0|WEIR_KAFKA_SESSION_TIMEOUT=45", "KAFKA_REPLICATION_FACTOR KAFKA_SESSION_TIMEOUT SINK"},
		{Worker, onKafka + "WEIR_KAFKA_OAUTH_TOKEN=hunter2|WEIR_SINK=kafka:out|WEIR_SINK_KAFKA_TLS=on", "KAFKA_SASL SINK_KAFKA_BROKERS"},
		{Worker, withOAuth + "WEIR_KAFKA_OAUTH_EXTENSIONS=auth=x", "KAFKA_OAUTH_EXTENSIONS KAFKA_OAUTH_TOKEN_URL"},
		{Worker, withOAuth + "WEIR_KAFKA_OAUTH_TOKEN_URL=u:hunter2@h", "KAFKA_OAUTH_CLIENT_ID KAFKA_OAUTH_CLIENT_SECRET KAFKA_OAUTH_TOKEN_URL"},
		{Worker, withOAuth + "WEIR_KAFKA_OAUTH_TOKEN_URL=http://h|WEIR_KAFKA_OAUTH_TOKEN=hunter2|WEIR_KAFKA_OAUTH_EXTENSIONS=a_b=c", "KAFKA_OAUTH_EXTENSIONS KAFKA_OAUTH_TOKEN"},
		{Worker, onKafka + "WEIR_SINK=kafka:weir-{tenant}", "SINK"},
		{Worker, onKafka + "WEIR_SINK=kafka:out-{tenant}", ""},
		{Worker, onKafka + "WEIR_SOURCE=kafak", "SOURCE"},
	} {
		_, err := load(t, c.need, c.entries)
		mistakes, _ := errors.AsType[Mistakes](err)
		var names []string
		for _, m := range mistakes {
			names = append(names, strings.TrimPrefix(m.Variable, "WEIR_"))
		}
		if slices.Sort(names); strings.Join(names, " ") != c.want || strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%s: want %s, got %v", c.entries, c.want, err)
		}
	}
}

func TestUnknownVariables(t *testing.T) {
	got := strings.Join(loaded(t, Worker, onNATS+"WEIR_SLOT=1|WEIR_LIMIT=1/s|WEIR_PORT=8080").Warnings, "\n")
	want := `"WEIR_LIMIT" is not a setting, and is ignored: did you mean WEIR_DEFAULT_LIMIT?` + "\n" +
		`"WEIR_PORT" is not a setting, and is ignored` + "\n" + `"WEIR_SLOT" is not a setting, and is ignored: did you mean WEIR_SLOTS?`
	if got != want {
		t.Errorf("warnings:\n%s", got)
	}
	if _, err := load(t, Operator, "WEIR_DATABSE_URL=hunter2"); !strings.Contains(fmt.Sprint(err), `"WEIR_DATABSE_URL" is set`) {
		t.Error(err)
	}
}

func TestSinkHeaders(t *testing.T) {
	for text, want := range map[string]http.Header{
		"Authorization: Basic a:b=, accept: x/y, z/w,": {"Authorization": {"Basic a:b="}, "Accept": {"x/y, z/w"}},
		"A: read:a, write:b, https://c, 12:30,B:2":     {"A": {"read:a, write:b, https://c, 12:30"}, "B": {"2"}},
		"a:1,b:2":                {"A": {"1"}, "B": {"2"}},
		"A: 1, C: 3\r\n\r\nB: 2": {"A": {"1, C: 3"}, "B": {"2"}},
		`"{"a": "1, C: 3"}"`:     {"A": {"1, C: 3"}},
	} {
		if got := loaded(t, Worker, onNATS+"WEIR_SINK_HEADERS="+text).Sink.Headers; !reflect.DeepEqual(got, want) {
			t.Errorf("%q read as %q", text, map[string][]string(got))
		}
	}
}

func FuzzHeaders(f *testing.F) {
	f.Add("A: b, c:d,E://f")
	f.Fuzz(func(t *testing.T, text string) {
		headers, _ := parseHeaders(text)
		if strings.ContainsAny(fmt.Sprint(headers), "\r\n\x00") {
			t.Fatalf("%q gives a header that breaks a request", text)
		}
	})
}

func newCertificate(t *testing.T) (cert, key string, certDER []byte) {
	public, private, err1 := ed25519.GenerateKey(nil)
	certDER, err2 := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	keyDER, err3 := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})), certDER
}

func TestCertificatesAndCreds(t *testing.T) {
	cert, key, certDER := newCertificate(t)
	user, _ := nkeys.CreateUser()
	seed, err := user.Seed()
	if err != nil {
		t.Fatal(err)
	}
	creds := "-----BEGIN NATS USER JWT-----\na.b.c\n------END NATS USER JWT------\n\n" +
		"-----BEGIN USER NKEY SEED-----\n" + string(seed) + "\n------END USER NKEY SEED------"
	s := loaded(t, Worker, onNATS+"WEIR_NATS_TLS_CA="+file(t, cert)+"|WEIR_NATS_TLS_CERT="+cert+"|WEIR_NATS_TLS_KEY_FILE="+file(t, key)+
		"|WEIR_NATS_CREDS="+file(t, creds+"\n"))
	if c := s.NATS.TLS; c.RootCAs == nil || !bytes.Equal(c.Certificates[0].Certificate[0], certDER) || string(s.NATS.Creds) != creds || s.Sink.TLS != nil {
		t.Errorf("NATS = %+v", s.NATS)
	}
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	s := loaded(t, Worker, onNATS+"WEIR_SINK_HEADERS=Authorization: hunter2|WEIR_NATS_TOKEN=hunter2|WEIR_ADMIN_TOKEN=hunter2|WEIR_LOG_LEVEL=WARN")
	var out bytes.Buffer
	for _, s.LogJSON = range []bool{true, false} {
		s.Logger(&out).Info("hunter2")
		s.Logger(&out).Log(t.Context(), slog.LevelWarn, "shown", "all", s, "token", s.AdminToken)
	}
	fmt.Fprintf(&out, "%v %+v %#v %q", s, s, s, s.AdminToken)
	if text := out.String(); strings.Contains(text, "hunter2") || !strings.Contains(text, `"AdminToken":"[redacted]"`) || !strings.Contains(text, "msg=shown") {
		t.Error(text)
	}
}

func TestTheDemoIgnoresARealPool(t *testing.T) {
	s := loaded(t, Demo, onKafka+"WEIR_SHARDS=2|WEIR_TENANT_FROM=key|WEIR_SLOTS=x|WEIR_LOG_LEVEL=Warning")
	if s.Source != "nats" || s.Shards != 16 || s.Extract.TenantFrom() != "header:Tenant" || s.DatabaseURL == "" || s.HTTPAddr != "" || s.LogLevel != slog.LevelWarn {
		t.Errorf("%+v", s)
	}
}

func TestRangesMatchTheCode(t *testing.T) {
	for name, most := range map[string]int{"WEIR_SHARDS": MaxShards, "WEIR_DEFAULT_CONCURRENCY": policy.MaxConcurrency} {
		loaded(t, Worker, fmt.Sprint(onNATS, name, "=", most))
		if _, err := load(t, Worker, fmt.Sprint(onNATS, name, "=", most+1)); !strings.Contains(fmt.Sprint(err), fmt.Sprint("is not from 1 to ", most)) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzVariables(f *testing.F) {
	for _, seed := range []string{"", "1 000", "a=b,c, d=", "forever", "64MiB", "'7d'", "10/s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, v := range new(Variables).fields() {
			if v.set("", ""); v.describe().err != nil {
				t.Fatalf("the default of %s: %v", v.describe().name, v.describe().err)
			}
			v.set(text, "")
		}
		found, _ := splitPairs(text)
		for name, value := range found {
			if !strings.Contains(text, name) || !strings.Contains(text, value) {
				t.Fatalf("%q gives %q=%q", text, name, value)
			}
		}
	})
}

func TestDocsMatchTheCode(t *testing.T) {
	page, err := os.ReadFile("../../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	var documented, coded []string
	for _, row := range regexp.MustCompile("(?m)^\\| `(WEIR_\\w+)`( †)? \\| (?:`([^`]*)`)?").FindAllStringSubmatch(string(page), -1) {
		documented = append(documented, fmt.Sprintf("%s secret=%t default=%s", row[1], row[2] != "", row[3]))
	}
	for _, f := range new(Variables).fields() {
		v := f.describe()
		if strings.HasPrefix(v.name, "WEIR_SINK_KAFKA_") && v.name != "WEIR_SINK_KAFKA_BROKERS" {
			continue // the page gives these by their prefix
		}
		line := fmt.Sprintf("%s secret=%t default=%s", v.name, v.secret(), v.tags.Get("default"))
		if v.name == "WEIR_DEFAULT_CONCURRENCY" {
			line += fmt.Sprint(policy.DefaultConcurrency) // applied when a policy is resolved
		}
		if coded = append(coded, line); !slices.Contains(documented, line) {
			t.Errorf("not in the docs: %s", line)
		}
	}
	if len(documented) != len(coded) {
		t.Errorf("the docs have %d variables, the code %d", len(documented), len(coded))
	}
}

func TestDelayRecordsFollowThePoolUnlessTheyAreSet(t *testing.T) {
	for value, want := range map[string][3]bool{"": {true, false, true}, " Packed": {true, true, true}, "single": {false, false, false}} {
		s := loaded(t, Worker, onNATS+"WEIR_DELAY_RECORDS="+value)
		single, packed := s.Definition(), s.Definition()
		single.Packed, packed.Packed = false, true
		if got := [3]bool{s.Definition().Packed, s.Packs(single), s.Packs(packed)}; got != want {
			t.Errorf("with %q, a new pool, a single one and a packed one pack: %v, want %v", value, got, want)
		}
		if differences := append(s.Differences(single), s.Differences(packed)...); differences != nil {
			t.Errorf("with %q, the worker is refused: %q", value, differences)
		}
	}
}
