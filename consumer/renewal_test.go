package consumer_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/internal/testkit/pgtest"
)

// secrets are one generation of everything that a worker proves itself with.
type secrets struct {
	word, cert, key, signing string
	// tls presents cert, and trusts nothing else.
	tls *tls.Config
}

func newSecrets(word string) *secrets {
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, public, private))})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(cert)
	return &secrets{
		word: word, cert: string(cert), key: string(key), signing: "whsec_" + base64.StdEncoding.EncodeToString(public),
		tls: &tls.Config{
			Certificates: []tls.Certificate{must(tls.X509KeyPair(cert, key))},
			RootCAs:      trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
		},
	}
}

// TestRenewedFilesAreReadAgain has every server stop taking the first secrets, and drop its connections.
func TestRenewedFilesAreReadAgain(t *testing.T) {
	broker, _ := startServers(t)
	postgres := pgtest.Start(t)
	superuser := must(pgx.Connect(t.Context(), postgres.URL()))
	defer superuser.Close(t.Context())

	var current atomic.Pointer[secrets]
	received := new(journal)
	sink := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s, body := current.Load(), must(io.ReadAll(r.Body))
		if r.Header.Get("X-Key") != s.word || must(standardwebhooks.NewWebhook(s.signing)).Verify(body, r.Header) != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(received, "%s\n", body)
	}))
	sink.Config.ErrorLog = log.New(io.Discard, "", 0)
	sink.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current.Load().tls, nil }}
	sink.StartTLS()
	defer sink.Close()

	dir := t.TempDir()
	t.Setenv("WEIR_DATABASE_URL", "")
	t.Setenv("WEIR_SINK", sink.URL)
	t.Setenv("WEIR_NATS_USER", "weir")
	var worker *journal
	for _, s := range []*secrets{newSecrets("first"), newSecrets("second")} {
		must(superuser.Exec(t.Context(), "CREATE ROLE "+s.word+" LOGIN SUPERUSER"))
		for name, content := range map[string]string{
			"WEIR_DATABASE_URL_FILE":  strings.Replace(postgres.URL(), "postgres@", s.word+"@", 1),
			"WEIR_NATS_PASSWORD_FILE": s.word, "WEIR_NATS_TLS_CA": s.cert, "WEIR_NATS_TLS_CERT": s.cert, "WEIR_NATS_TLS_KEY_FILE": s.key,
			"WEIR_SINK_HEADERS_FILE": "X-Key: " + s.word, "WEIR_SINK_SIGNING_SECRETS_FILE": s.signing,
			"WEIR_SINK_TLS_CA_FILE": s.cert, "WEIR_SINK_TLS_CERT": s.cert, "WEIR_SINK_TLS_KEY": s.key,
			"WEIR_ADMIN_TOKEN_FILE": s.word,
		} {
			check(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
			t.Setenv(name, filepath.Join(dir, name))
		}
		if old := current.Swap(s); old != nil {
			must(superuser.Exec(t.Context(), "ALTER ROLE "+old.word+" NOLOGIN"))
			must(superuser.Exec(t.Context(), "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", old.word))
		}
		sink.CloseClientConnections()
		broker.RestartWith(func(o *server.Options) { o.Username, o.Password, o.TLSConfig, o.TLSTimeout = "weir", s.word, s.tls, 30 })
		if worker == nil {
			worker = join(t)
		}

		js := broker.JetStream(t, nats.UserInfo("weir", s.word), nats.Secure(s.tls))
		must(js.Publish(t.Context(), "mail", []byte(s.word)))
		js.Conn().Close()
		received.await(t, s.word)
		address := regexp.MustCompile(`listening address=(\S+)`).FindStringSubmatch(worker.String())[1]
		// Reading the pool takes a connection to Postgres as the new user.
		eventually(t, "the API", func() bool { return get(t, "http://"+address+"/api/v1/pool", s.word).status == http.StatusOK })
		if got := get(t, "http://"+address+"/api/v1/session", "first"); s.word != "first" && got.status != http.StatusUnauthorized {
			t.Errorf("the old token gets %+v", got)
		}
	}
}

type answer struct {
	status int
	body   string
}

func get(t *testing.T, url, token string) answer {
	request := must(http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil))
	request.Header.Set("Authorization", "Bearer "+token)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	check(err)
	defer response.Body.Close()
	return answer{response.StatusCode, string(must(io.ReadAll(response.Body)))}
}
