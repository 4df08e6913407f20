package consumer

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/config/settings"
)

func setenv(t *testing.T, entries ...string) {
	for _, name := range settings.Names() {
		t.Setenv(name, "")
	}
	for _, entry := range entries {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv("WEIR_"+name, value)
	}
}

func checked(t *testing.T, cfg Config) *settings.Settings {
	t.Helper()
	s, err := cfg.check(settings.OwnSink)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestEveryFieldIsItsVariable(t *testing.T) {
	key := base64.StdEncoding.EncodeToString([]byte("a key of thirty-two bytes, here."))
	literal := Config{
		Pool: "p", DatabaseURL: "postgres://db/weir", NATSURL: "nats://n", NATSStream: "S", NATSSubjects: []string{"a.*", "b"},
		KafkaBrokers: []string{"k"}, KafkaTopics: []string{"t"}, Source: "nats", TenantFrom: "subject:2", CostFrom: "bytes", OrderBy: "header:K",
		IDFrom: "json:id", DefaultLimit: "unlimited", DefaultConcurrency: 2, SinkTimeout: 1500 * time.Millisecond, MaxAttempts: 3, Slots: 1000, Shards: 5,
		DrainTimeout: 90 * time.Second, HTTPAddr: "127.0.0.1:8080", AdminToken: "admin", ViewerToken: "viewer",
		Receipts: "nats:receipts", ReceiptBody: "64KiB", BusyScope: "pool", ClassFrom: "header:Class", SecretsKey: key,
	}
	for field, value := range reflect.ValueOf(literal).Fields() {
		if name := field.Tag.Get("weir"); name != "" && (value.IsZero() || !slices.Contains(settings.Names(), name)) {
			t.Errorf("%s is not tested, or %s is no variable", field.Name, name)
		}
	}
	setenv(t, "POOL=p", "DATABASE_URL=postgres://db/weir", "NATS_URL=nats://n", "NATS_STREAM='S'", "NATS_SUBJECTS=a.*, b", "KAFKA_BROKERS=k",
		"KAFKA_TOPICS=t", "SOURCE=nats", "TENANT_FROM=subject:2", "COST_FROM=bytes", "ORDER_BY=header:K", "DEFAULT_LIMIT=unlimited",
		"DEFAULT_CONCURRENCY=2", "SINK_TIMEOUT=1.5 seconds", "MAX_ATTEMPTS=3", "SLOTS=1 000", "SHARDS=5", "DRAIN_TIMEOUT=90s",
		"CLASS_FROM=header:Class", "SECRETS_KEY="+key,
		"ID_FROM=json:id", "HTTP_ADDR=127.0.0.1:8080", "ADMIN_TOKEN=admin", "VIEWER_TOKEN=viewer", "RECEIPTS=nats:receipts", "RECEIPT_BODY=64KiB", "BUSY_SCOPE=pool")
	read, err := ConfigFromEnv()
	if read.environment = nil; err != nil || !reflect.DeepEqual(read, literal) {
		t.Errorf("ConfigFromEnv gives %v, %v", read, err)
	}
	got := checked(t, literal)
	want, err := settings.Load(settings.OwnSink)
	if err != nil {
		t.Fatal(err)
	}
	if keys := got.SecretsKeys(); len(keys) != 1 || !reflect.DeepEqual(keys, want.SecretsKeys()) {
		t.Error("the literal and the environment give different keys")
	}
	got.SecretsKeys, want.SecretsKeys = nil, nil
	log := slog.New(slog.DiscardHandler)
	got.LogRenewals(log)
	if want.LogRenewals(log); !reflect.DeepEqual(got, want) {
		t.Errorf("the literal gives\n%+v\nand the environment\n%+v", got, want)
	}
}

func TestALiteralIgnoresTheEnvironment(t *testing.T) {
	setenv(t, "SLOTS=x", "POOL=other", "HTTP_ADDR=9")
	s := checked(t, Config{DatabaseURL: "postgres://db", KafkaBrokers: []string{"k"}, KafkaTopics: []string{"t"}, Variables: map[string]string{"WEIR_HOLD": "2 min"}})
	if got := fmt.Sprintf("%s %s %d %v %q", s.Pool, s.Source, s.Slots, s.Hold, s.HTTPAddr); got != `default kafka 512 2m0s ""` {
		t.Error(got)
	}
}

func TestConfigFromEnvCanBeCompletedAndChanged(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("from the file"), 0o600); err != nil {
		t.Fatal(err)
	}
	setenv(t, "SLOTS=7", "SHARDS=3", "HOLD=3s", "BUFFER=1MiB", "ADMIN_TOKEN_FILE="+token, "VIEWER_TOKEN_FILE="+token)
	cfg, err := ConfigFromEnv()
	if err != nil {
		t.Fatal(err)
	}
	cfg.DatabaseURL, cfg.NATSStream, cfg.Slots, cfg.ViewerToken = "postgres://db", "S", 0, "from the field"
	cfg.Variables = map[string]string{"WEIR_HOLD": "4s", "WEIR_SHARDS": "9"}
	s := checked(t, cfg)
	got := fmt.Sprintf("%d %d %v %d %q %q %q", s.Slots, s.Shards, s.Hold, s.Buffer, s.HTTPAddr, string(s.AdminToken), string(s.ViewerToken))
	if got != `512 3 4s 1048576 "" "from the file" "from the field"` {
		t.Error(got)
	}
	setenv(t, "SLOTS=0", "SINK_TIMEOUT=5")
	if _, err := ConfigFromEnv(); !strings.Contains(fmt.Sprint(err), "WEIR_SLOTS") || !strings.Contains(fmt.Sprint(err), "WEIR_SINK_TIMEOUT") {
		t.Errorf("got %v, want both mistakes", err)
	}
}

func TestALiteralsMistakesComeTogether(t *testing.T) {
	_, err := New(Config{
		DatabaseURL: "mysql://u:hunter2@h", Slots: -1, SinkTimeout: 30, DefaultLimit: "100", Variables: map[string]string{"WEIR_HOLDD": "hunter2"},
	}, nil)
	for _, want := range []string{
		"Config.DatabaseURL or WEIR_DATABASE_URL", `Config.Slots or WEIR_SLOTS ("-1") is not from 1`, `("30ns") is not from 1ms`,
		"Config.DefaultLimit", "Config.NATSStream", "WEIR_SINK is required", "did you mean WEIR_HOLD?",
	} {
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("want %s and no secret in: %s", want, text)
		}
	}
}

func TestAConfigPrintsNoSecret(t *testing.T) {
	setenv(t, "POOL=mail", "NATS_PASSWORD=hunter2", "DATABASE_URL=hunter2", "NATS_URL=hunter2", "ADMIN_TOKEN=hunter2", "VIEWER_TOKEN=hunter2")
	cfg, _ := ConfigFromEnv()
	cfg.Variables = map[string]string{"WEIR_KAFKA_PASSWORD": "hunter2"}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v\n", cfg, &cfg, cfg)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "config", cfg)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "config", cfg)
	if strings.Contains(out.String(), "hunter2") || strings.Count(out.String(), "mail") != 5 {
		t.Error(&out)
	}
}
