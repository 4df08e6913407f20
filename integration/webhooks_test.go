package integration

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

func fileWith(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	rig.Must(t, os.WriteFile(path, content, 0o600))
	return path
}

// behindTLS serves the receiver with a certificate of its own, and returns the URL and the certificate's file.
func behindTLS(t *testing.T, receiver *rig.Receiver, name string) (address, authority string) {
	public, private, err := ed25519.GenerateKey(nil)
	rig.Must(t, err)
	form := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, form, form, public, private)
	rig.Must(t, err)
	target, err := url.Parse(receiver.URL)
	rig.Must(t, err)
	server := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(target))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, fileWith(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestACustomersWebhooks(t *testing.T) {
	t.Parallel()
	secret := "whsec_" + strings.Repeat("abcd", 8)
	verifier, err := webhooks.NewWebhook(secret)
	rig.Must(t, err)
	p := newPool(t, rig.NATS, "WEIR_SINK=webhooks", "WEIR_SINK_ALLOW_NETS=127.0.0.1", "WEIR_SINK_PASS_HEADERS="+rig.IDHeader,
		`WEIR_SINK_OUTCOME=cel:answer.status == 422 ? "reject" : ""`)
	public, systemAuthority := behindTLS(t, p.Receiver, "public")
	private, ownAuthority := behindTLS(t, p.Receiver, "private")
	var ids []string
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		rig.Check(t, verifier.Verify(r.Body, r.Header), rig.Want(r.Path == "/"+r.Tenant && r.Header.Get("Cookie") == "", "%s got %v", r.Path, r.Header))
		if r.Tenant != "acme" {
			return rig.Answer{}
		}
		if ids = append(ids, r.Header.Get("Webhook-Id")); r.Earlier < 2 {
			return rig.Answer{Status: http.StatusUnprocessableEntity}
		}
		return rig.Answer{}
	})
	p.Start(1, "SSL_CERT_FILE="+systemAuthority, "WEIR_SINK_TLS_CA="+ownAuthority)
	for _, tenant := range []string{"acme", "globex"} {
		event := p.Next(tenant)
		event.Header = map[string]string{"Cookie": "ours"}
		p.Publish(event)
	}
	waiting := p.AwaitTenant("acme", "wait for its URL", func(s admin.Tenant) bool { return s.WaitingOn == "url" })
	rig.Check(t, rig.Want(waiting.ETASeconds == nil && len(p.Receiver.Requests()) == 0, "without a URL: %+v", waiting))

	secrets := fileWith(t, []byte(secret))
	p.Run("limit", "set", "acme", "--url", public+"/acme", "--secret-file", secrets)
	p.Run("limit", "set", "globex", "--url", private+"/globex", "--secret-file", secrets)
	for range 2 {
		p.AwaitDead(1)
		p.Run("dlq", "replay", "--all", "--wait")
	}
	p.AwaitDelivered()
	p.Receiver.Script(nil)
	rig.Check(t, rig.Want(len(ids) == 3 && ids[0] != "" && ids[0] == ids[1] && ids[1] == ids[2], "over two replays the ids are %q", ids))

	p.Receiver.Script(func(rig.Request) rig.Answer { return rig.Answer{Status: http.StatusGone} })
	p.Dump("globex", 2)
	p.AwaitTenant("globex", "be paused by a 410", func(s admin.Tenant) bool { return s.WaitingOn == "pause" })
	p.Receiver.Script(nil)
	p.Run("tenant", "resume", "globex")
	p.AwaitDelivered()

	short := p.Try(nil, "limit", "set", "acme", "--secret-file", fileWith(t, []byte("whsec_eA==")))
	rig.Check(t, rig.Want(short.Code == 0 && strings.Contains(short.Stdout+short.Stderr, "shorter than 24 bytes"), "a one-byte secret: %+v", short))
}

func TestExpressionsDirectARequest(t *testing.T) {
	t.Parallel()
	p := newPool(t, rig.NATS, `WEIR_TENANT_FROM=cel:(json.after != null ? json.after : json.before).tenant`, "WEIR_ID_FROM=cel:'lsn-' + string(json.lsn)",
		`WEIR_SINK_PATH_FROM=cel:"rows/" + urlEncode(json.row)`)
	wantRefused(t, p, []string{"WEIR_COST_FROM=cel:1 + bdoy"}, "WEIR_COST_FROM", "column 5")
	seen := capture(p)
	p.Start(1)
	wantRefused(t, p, []string{"WEIR_TENANT_FROM=header:Tenant"}, "WEIR_TENANT_FROM")
	m := p.Next("acme")
	m.Body = []byte(`{"lsn":9007199254740993,"row":7,"before":{"tenant":"acme"},"after":null}`)
	p.Publish(m)
	wantClean(t, p)
	r := seen()[0]
	rig.Check(t, rig.Want(r.Path == "/rows/7" && r.Header.Get("Idempotency-Key") == "lsn-9007199254740993", "%s got %v", r.Path, r.Header))
}
