package natsbroker

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/weir/weir/internal/broker/brokertest"
	"github.com/weir/weir/internal/testkit/natstest"
)

// newKey returns a key of that kind, with its public half and its seed.
func newKey(t *testing.T, kind nkeys.PrefixByte) (pair nkeys.KeyPair, public string, seed []byte) {
	t.Helper()
	pair, err := nkeys.CreatePair(kind)
	if err != nil {
		t.Fatal(err)
	}
	public, publicErr := pair.PublicKey()
	seed, seedErr := pair.Seed()
	if err := errors.Join(publicErr, seedErr); err != nil {
		t.Fatal(err)
	}
	return pair, public, seed
}

// issueCreds makes the server trust a new operator, and returns the .creds of a user under it.
func issueCreds(t *testing.T, o *server.Options) string {
	operator, operatorKey, _ := newKey(t, nkeys.PrefixByteOperator)
	account, accountKey, _ := newKey(t, nkeys.PrefixByteAccount)
	_, userKey, seed := newKey(t, nkeys.PrefixByteUser)
	accountJWT, accountErr := jwt.NewAccountClaims(accountKey).Encode(operator)
	userJWT, userErr := jwt.NewUserClaims(userKey).Encode(account)
	creds, err := jwt.FormatUserConfig(userJWT, seed)
	o.JetStream, o.TrustedKeys, o.AccountResolver = false, []string{operatorKey}, &server.MemAccResolver{}
	if err := errors.Join(accountErr, userErr, err, o.AccountResolver.Store(accountKey, accountJWT)); err != nil {
		t.Fatal(err)
	}
	return string(creds)
}

func TestRenewedSecretIsUsedAtTheNextConnect(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// issue makes the server accept a new secret, and no other.
		issue func(*testing.T, *server.Options) string
		use   func(secret func() string) Server
	}{
		"password": {
			func(_ *testing.T, o *server.Options) string {
				o.Username, o.Password = "me", o.Password+"x"
				return o.Password
			},
			func(secret func() string) Server { return Server{User: "me", Password: secret} },
		},
		"token": {
			func(_ *testing.T, o *server.Options) string { o.Authorization += "x"; return o.Authorization },
			func(secret func() string) Server { return Server{Token: secret} },
		},
		"nkey": {
			func(t *testing.T, o *server.Options) string {
				_, public, seed := newKey(t, nkeys.PrefixByteUser)
				o.Nkeys = []*server.NkeyUser{{Nkey: public}}
				return string(seed)
			},
			func(secret func() string) Server { return Server{NKey: secret} },
		},
		"creds": {issueCreds, func(secret func() string) Server { return Server{Creds: secret} }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var secret atomic.Pointer[string]
			renew := func(o *server.Options) { secret.Store(new(c.issue(t, o))) }
			running := natstest.Start(t, renew)
			s := c.use(func() string { return *secret.Load() })
			s.URL = running.URL()
			js, release, err := Connect(s, "test", slog.New(slog.DiscardHandler))
			if err != nil {
				t.Fatal(err)
			}
			defer release()
			running.RestartWith(renew)
			brokertest.Eventually(t, "it has connected again", func() bool { return js.Conn().Stats().Reconnects > 0 && js.Conn().IsConnected() })
		})
	}
}
