package kafka

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

// A SASL session ends after sessionLife, or sooner with its token. The exception is scram-sha-256, which lasts.
const sessionLife, tokenLife = 5 * time.Second, 8 * time.Second

var securedListeners = map[string]string{"CERTIFICATE": "SSL", "SASL": "SASL_SSL"}

func securityProperties(a *authority) []string {
	const sasl, modules = "listener.name.sasl.", "org.apache.kafka.common.security."
	reauth := fmt.Sprint("connections.max.reauth.ms=", sessionLife.Milliseconds())
	return []string{
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:ANONYMOUS",
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + a.brokerFile,
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + a.file,
		"ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/",
		"listener.name.certificate.ssl.client.auth=required",
		sasl + "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
		sasl + "scram-sha-256.sasl.jaas.config=" + modules + "scram.ScramLoginModule required;",
		sasl + "scram-sha-512.sasl.jaas.config=" + modules + "scram.ScramLoginModule required;",
		sasl + "scram-sha-512." + reauth,
		// The broker checks a token's subject and expiry, and wants no signature.
		sasl + "oauthbearer.sasl.jaas.config=" + modules + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
		sasl + "oauthbearer." + reauth,
	}
}

func (c *cluster) listenerEnv(listener string, env ...string) []string {
	return append([]string{"WEIR_KAFKA_BROKERS=" + strings.Join(c.Listener(listener), ","), "WEIR_KAFKA_TLS_CA=" + c.authority.file}, env...)
}

func (c *cluster) certificateEnv(user string) []string {
	certificate, key := c.authority.issue(c.t, user)
	return c.listenerEnv("CERTIFICATE", "WEIR_KAFKA_TLS_CERT="+writeFile(c.t, certificate), "WEIR_KAFKA_TLS_KEY="+writeFile(c.t, key))
}

// scramEnv creates the user. The brokers know of it by the time that a later allow returns.
func (c *cluster) scramEnv(user, mechanism string) []string {
	const password = "pa=ss, word"
	kinds := map[string]kadm.ScramMechanism{"scram-sha-256": kadm.ScramSha256, "scram-sha-512": kadm.ScramSha512}
	altered, err := c.Admin().AlterUserSCRAMs(c.t.Context(), nil, []kadm.UpsertSCRAM{
		{User: user, Mechanism: kinds[mechanism], Iterations: 4096, Password: password},
	})
	rig.Must(c.t, errors.Join(err, altered.Error()))
	return c.listenerEnv("SASL", "WEIR_KAFKA_SASL="+mechanism, "WEIR_KAFKA_USER="+user, "WEIR_KAFKA_PASSWORD="+password)
}

func newToken(user string, life time.Duration) string {
	encode, expiry := base64.RawURLEncoding.EncodeToString, float64(time.Now().Add(life).UnixMilli())/1000
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":%q,"exp":%.3f}`, user, expiry)) + "."
}

// wantRefused expects doctor to fail with that added to the environment, and to say those words.
func (p *pool) wantRefused(words string, env ...string) {
	p.c.t.Helper()
	result := p.Try(env, "doctor")
	rig.Check(p.c.t, rig.Want(result.Code == 1 && strings.Contains(strings.ToLower(result.Stdout), words),
		"with %q doctor exited with %d, and should say %q:\n%s%s", env, result.Code, words, result.Stdout, result.Stderr))
}

// outlastSessions keeps a pool busy from source to sink until its first sessions and tokens are long gone.
func outlastSessions(t *testing.T, c *cluster, user string, env []string) *pool {
	const rate = 5
	p, sink := c.sinkPool(2, append(env, longSession)...)
	c.allow(user, p.rights(sink)...)
	p.Start(1)
	noRebalance, stayedReady := p.watchGroup(), p.watchReady()
	tenants, each := rig.Tenants("tenant", 3), int((tokenLife+sessionLife).Seconds())*rate
	p.Flow(rig.Traffic{Tenants: tenants, Rate: rate, Count: each})()
	p.awaitEnded(len(tenants) * each)
	stayedReady()
	noRebalance()
	wantNumbered(t, c.readAll(sink), tenants, p.Published)
	return p
}

func clientCertificateSignsIn(t *testing.T, c *cluster) {
	user := kafkatest.Name("user")
	p := c.newPool(c.Topic(3), c.certificateEnv(user)...)
	c.allow(user, p.rights("")...)
	p.Start(1)
	p.pass(20)
	p.wantClean()
	p.wantRefused("certificate", "WEIR_KAFKA_TLS_CERT=", "WEIR_KAFKA_TLS_KEY=")
	p.wantRefused("certificate", "WEIR_KAFKA_TLS_CA="+newAuthority(t).file)
}

func scramOutlastsSessions(t *testing.T, c *cluster) {
	user := kafkatest.Name("user")
	p := outlastSessions(t, c, user, c.scramEnv(user, "scram-sha-512"))
	p.wantRefused("authentication", "WEIR_KAFKA_PASSWORD=another")
}

func clientCredentialsOutlastTokens(t *testing.T, c *cluster) {
	user := kafkatest.Name("user")
	var issued atomic.Int64
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		id, secret, _ := r.BasicAuth()
		if id != "weir" || secret != "s3cret" || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "kafka" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error":"invalid_client"}`)
			return
		}
		issued.Add(1)
		fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer","expires_in":%.0f}`, newToken(user, tokenLife), tokenLife.Seconds())
	}))
	t.Cleanup(issuer.Close)
	start := time.Now()
	p := outlastSessions(t, c, user, c.listenerEnv("SASL", "WEIR_KAFKA_SASL=oauthbearer", "WEIR_KAFKA_OAUTH_TOKEN_URL="+issuer.URL,
		"WEIR_KAFKA_OAUTH_CLIENT_ID=weir", "WEIR_KAFKA_OAUTH_CLIENT_SECRET=s3cret", "WEIR_KAFKA_OAUTH_SCOPES=kafka"))
	// Connections share a token, which is renewed at half its life.
	n, most := issued.Load(), int64(time.Since(start)/(tokenLife/2))+2
	rig.Check(t, rig.Want(n >= 2 && n <= most, "the worker took %d tokens, want 2 to %d", n, most))
	p.wantRefused("invalid_client", "WEIR_KAFKA_OAUTH_CLIENT_SECRET=another")
}

func tokenFileIsReadAgain(t *testing.T, c *cluster) {
	user := kafkatest.Name("user")
	file := writeFile(t, newToken(user, tokenLife)+"\n")
	var renewing sync.WaitGroup
	t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(500 * time.Millisecond) {
			rig.Check(t, os.WriteFile(file+".new", []byte(newToken(user, tokenLife)+"\n"), 0o600), os.Rename(file+".new", file))
		}
	})
	p := outlastSessions(t, c, user, c.listenerEnv("SASL", "WEIR_KAFKA_SASL=oauthbearer", "WEIR_KAFKA_OAUTH_TOKEN_FILE="+file))
	p.wantRefused("token", "WEIR_KAFKA_OAUTH_TOKEN_FILE="+writeFile(t, newToken(user, -time.Minute)))
}
