package settings

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func rewrite(t *testing.T, path, content string) {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Error(err)
	}
}

func TestAHalfRenewedCertificateLeavesTheOldOneInForce(t *testing.T) {
	oldCert, oldKey, oldDER := newCertificate(t)
	newCert, newKey, newDER := newCertificate(t)
	ca, cert, key, password := file(t, oldCert), file(t, oldCert), file(t, oldKey), file(t, "old")
	s := loaded(t, Worker, onKafka+"WEIR_KAFKA_TLS_CA="+ca+"|WEIR_KAFKA_TLS_CERT="+cert+"|WEIR_KAFKA_TLS_KEY_FILE="+key+
		"|WEIR_KAFKA_SASL=plain|WEIR_KAFKA_USER=u|WEIR_KAFKA_PASSWORD_FILE="+password)
	var log bytes.Buffer
	s.LogRenewals(slog.New(slog.NewTextHandler(&log, nil)))
	first := s.Kafka.CurrentTLS()

	rewrite(t, cert, newCert)
	rewrite(t, password, "new")
	for range 2 {
		if !bytes.Equal(s.Kafka.CurrentTLS().Certificates[0].Certificate[0], oldDER) {
			t.Error("a certificate was taken up without its key")
		}
	}
	if strings.Count(log.String(), "level=WARN") != 1 || !strings.Contains(log.String(), "WEIR_KAFKA_TLS_CERT") {
		t.Errorf("want one warning, got %s", &log)
	}
	if got, _ := s.Kafka.Credential(t.Context()); got != "new" {
		t.Errorf("the certificate's trouble left the password at %q", got)
	}

	rewrite(t, key, newKey)
	rewrite(t, ca, newCert)
	if now := s.Kafka.CurrentTLS(); !bytes.Equal(now.Certificates[0].Certificate[0], newDER) || now.RootCAs.Equal(first.RootCAs) {
		t.Error("the new certificate and authority were not taken up")
	}
}

func TestAnUnusableFileKeepsItsToken(t *testing.T) {
	path := file(t, "first")
	s := loaded(t, Worker, onNATS+"WEIR_VIEWER_TOKEN=viewer|WEIR_ADMIN_TOKEN_FILE="+path)
	for _, content := range []string{"", " \n", "two\nlines", "viewer"} {
		if rewrite(t, path, content); s.CurrentTokens().AdminToken != "first" {
			t.Errorf("%q replaced the token", content)
		}
	}
	if err := os.Remove(path); err != nil || s.CurrentTokens().AdminToken != "first" {
		t.Errorf("a removed file took the token with it: %v", err)
	}
	if rewrite(t, path, "second\n"); s.CurrentTokens().AdminToken != "second" {
		t.Error("the new token was not taken up")
	}
}

func TestAPipeIsReadOnce(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	go rewrite(t, pipe, "postgres://db/weir")
	s := loaded(t, Worker, "WEIR_NATS_STREAM=S|WEIR_SINK=postgres:out|WEIR_DATABASE_URL_FILE="+pipe)
	if s.CurrentDatabaseURL() != "postgres://db/weir" || s.Sink.Current().DatabaseURL != "postgres://db/weir" {
		t.Error("the pipe's URL is gone")
	}
}
