package quotas

import (
	"encoding/base64"
	"os"
	"slices"
	"strings"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/pgtest"
)

func keyOf(letter string) string {
	return base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))
}

func wantFailure(t *testing.T, result rig.Result, text string) {
	t.Helper()
	rig.Check(t, rig.Want(result.Code == 1 && strings.Contains(result.Stderr, text), "got %+v, want a failure with %q", result, text))
}

func TestADumpHoldsNoSecretThroughAChangeOfKey(t *testing.T) {
	t.Parallel()
	first, second, signing, added := keyOf("1"), keyOf("2"), keyOf("s"), keyOf("t")
	secrets := []string{"replaced-password", "url-password", "query-token", "header-token", signing, added}
	p, own := rig.New(t, rig.NATS), rig.NewReceiver(t)
	hooked := inspect(own, func(rig.Request) rig.Answer { return rig.Answer{} })
	urlWith := func(password string) string {
		return strings.Replace(own.URL, "://", "://acme:"+password+"@", 1) + "/hooks?token=query-token"
	}
	wantDelivery := func() {
		t.Helper()
		p.Dump("acme", 1)
		r := next(t, hooked)
		basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("acme:url-password"))
		rig.Check(t, rig.Want(r.Header.Get("Authorization") == basic && r.Header.Get("X-Api-Key") == "header-token", "got the headers %v", r.Header))
		for _, secret := range []string{signing, added} {
			hook, err := standardwebhooks.NewWebhook("whsec_" + secret)
			rig.Must(t, err)
			rig.Check(t, hook.Verify(r.Body, r.Header))
		}
	}
	wantDumped := func(want ...string) {
		t.Helper()
		got := pgtest.Dumped(t, p.DatabaseURL, secrets...)
		rig.Check(t, rig.Want(slices.Equal(got, want), "the dump holds %q, want %q", got, want))
	}

	// The pool starts without a key.
	p.Run("limit", "set", "acme", "--url", urlWith("url-password"), "--secret-file", tempFile(t, "secrets", "whsec_"+signing))
	wantDumped("url-password", "query-token", signing)
	keyless, keyFile := p.Env, tempFile(t, "key", first)
	p.Env = append(slices.Clone(keyless), "WEIR_SECRETS_KEY_FILE="+keyFile)
	p.Run("limit", "set", "gone", "--url", urlWith("replaced-password"))
	p.Run("limit", "delete", "gone")
	p.Run("limit", "set", "acme", "--add-secret-file", tempFile(t, "secrets", "whsec_"+added), "--header-file", tempFile(t, "headers", "x-api-key: header-token"))
	p.Run("pool", "encrypt")
	wantDumped()
	worker := p.Start(1)[0]
	wantDelivery()

	// Without the key a command still works, and a worker does not start.
	noKey := []string{"WEIR_SECRETS_KEY_FILE="}
	result := p.Try(noKey, "limit", "set", "acme", "500/s")
	rig.Check(t, rig.Want(result.Code == 0 && strings.Contains(result.Stdout, "REDACTED@"), "an edit without the key: %+v", result))
	wantFailure(t, p.Try(noKey, "limit", "set", "other", "--url", urlWith("replaced-password")), "set WEIR_SECRETS_KEY")
	wantFailure(t, p.Try(noKey, "run"), "no key in WEIR_SECRETS_KEY decrypts the secrets of tenant")

	// A key is used only once the workers have it.
	both := append(slices.Clone(noKey), "WEIR_SECRETS_KEY="+second+","+first)
	wantFailure(t, p.Try(both, "pool", "encrypt"), "lack")
	result = p.Try(both, "limit", "set", "other", "--url", urlWith("replaced-password"), "--wait")
	rig.Check(t, rig.Want(result.Code == 0, "an edit halfway through a change of key: %+v", result))
	wantFailure(t, p.Try(append(slices.Clone(noKey), "WEIR_SECRETS_KEY="+second), "limit", "set", "other", "--url", urlWith("url-password")), "lack")
	p.Run("limit", "delete", "acme")
	rig.Must(t, os.WriteFile(keyFile, []byte(second+"\n"+first+"\n"), 0o600))
	rig.Await(t, "the worker to have the new key", func() error {
		result := p.Try(nil, "pool", "encrypt")
		return rig.Want(result.Code == 0, "%s", result.Stderr)
	})
	p.Stop()
	rig.Must(t, os.WriteFile(keyFile, []byte(second), 0o600))
	p.Run("limit", "undo") // what it brings back was kept under the first key
	p.Start(1)
	wantDelivery()
	wantDumped()

	shown := worker.Log() + p.Run("limit", "export") + p.Run("limit", "history", "--json") + p.Run("limit", "get", "acme", "--json")
	for _, secret := range append(secrets, first, second, "weir-sealed") {
		rig.Check(t, rig.Want(!strings.Contains(shown, secret), "%s is shown in:\n%s", secret, shown))
	}
	rig.Check(t, rig.Want(len(p.Receiver.Requests()) == 0, "the pool's own sink got %v", p.Receiver.Requests()))
}
