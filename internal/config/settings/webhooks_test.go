package settings

import (
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
)

const onWebhooks = onNATS + "WEIR_SINK= Webhooks |"

func TestWebhookDefaults(t *testing.T) {
	resolved := func(entries string) string {
		var rules policy.Set
		rules.Apply([]policy.Rule{{Key: policy.Key{Kind: policy.Environment}, Settings: loaded(t, Worker, entries).Default}})
		p := rules.Resolve("acme", time.Now())
		return fmt.Sprint(p.MaxAttempts == policy.Unlimited, p.MaxBackoff, p.MaxAge, p.PauseAfter)
	}
	for entries, want := range map[string]string{
		onWebhooks:                         "true 15m0s 72h0m0s 120h0m0s",
		onWebhooks + "WEIR_MAX_ATTEMPTS=5": "false 15m0s 72h0m0s 120h0m0s",
		onNATS:                             "false 0s 0s 0s",
	} {
		if got := resolved(entries); got != want {
			t.Errorf("%s: %s, want %s", entries, got, want)
		}
	}
}

func TestNetsAndHeadersToPass(t *testing.T) {
	s := loaded(t, Worker, onWebhooks+"WEIR_SINK_ALLOW_NETS=10.1.0.0/16, 127.0.0.1 fd00::/8|WEIR_SINK_PASS_HEADERS=traceparent, ce-*").Sink
	if got := fmt.Sprint(s.Webhooks, s.AllowNets, s.PassHeaders); got != "true [10.1.0.0/16 127.0.0.1/32 fd00::/8] [traceparent ce-*]" {
		t.Error(got)
	}
	s = loaded(t, Worker, onNATS+"WEIR_SINK_ALLOW_NETS=None|WEIR_SINK_PASS_HEADERS=none").Sink
	if s.Webhooks || s.AllowNets == nil || s.PassHeaders == nil || len(s.AllowNets)+len(s.PassHeaders) > 0 {
		t.Errorf("none reads as %#v and %#v", s.AllowNets, s.PassHeaders)
	}
	for _, entry := range []string{"WEIR_SINK_ALLOW_NETS=10.0.0.0/33", "WEIR_SINK_ALLOW_NETS=intranet", "WEIR_SINK_PASS_HEADERS=*-id", "WEIR_SINK_PASS_HEADERS=X-Key:hunter2"} {
		name, _, _ := strings.Cut(entry, "=")
		if _, err := load(t, Worker, onWebhooks+entry); !strings.Contains(fmt.Sprint(err), name) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", entry, err)
		}
	}
}

func TestTenantsTrustTheSystemBesideTheSinksAuthority(t *testing.T) {
	cert, _, _ := newCertificate(t)
	own := x509.NewCertPool()
	both, err := x509.SystemCertPool()
	if err != nil || !own.AppendCertsFromPEM([]byte(cert)) || !both.AppendCertsFromPEM([]byte(cert)) {
		t.Fatal(err)
	}
	if s := loaded(t, Worker, onNATS+"WEIR_SINK_TLS_CA="+file(t, cert)).Sink; !s.TLS.RootCAs.Equal(own) || !s.TenantTLS.RootCAs.Equal(both) {
		t.Error("the sink's URL must trust only its authority, and tenants' URLs the system's too")
	}
}

func TestAShortSigningSecretGetsAWarning(t *testing.T) {
	long := "whsec_" + strings.Repeat("abcd", 8)
	if got := loaded(t, Worker, onWebhooks+"WEIR_SINK_SIGNING_SECRETS="+long).Warnings; got != nil {
		t.Error(got)
	}
	got := fmt.Sprint(loaded(t, Worker, onWebhooks+"WEIR_SINK_SIGNING_SECRETS="+long+",whsec_eA==").Warnings)
	if !strings.Contains(got, "signing secret 2 is shorter than 24 bytes") || strings.Contains(got, "eA==") {
		t.Error(got)
	}
}
