package natsbroker

import (
	"errors"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// credentials returns options that ask for each secret at every connect.
// The caller stores the connection in opened once it has one.
func credentials(s Server, opened *atomic.Pointer[nats.Conn]) ([]nats.Option, error) {
	var options []nats.Option
	switch {
	case s.Password != nil:
		options = append(options, nats.UserInfoHandler(func() (string, string) { return s.User, s.Password() }))
	case s.User != "":
		options = append(options, nats.UserInfo(s.User, ""))
	}
	switch {
	case s.Token == nil:
	case strings.Contains(s.URL, "@"): // A token in a URL comes first, and the client refuses a handler beside it.
		options = append(options, nats.Token(s.Token()))
	default:
		options = append(options, nats.TokenHandler(s.Token))
	}
	if s.Creds != nil {
		if _, err := parseSeed(s.Creds()); err != nil {
			return nil, mistake("WEIR_NATS_CREDS holds no user seed: give the whole content of a .creds file")
		}
		options = append(options, nats.UserJWT(
			func() (string, error) { return nkeys.ParseDecoratedJWT([]byte(s.Creds())) },
			func(nonce []byte) ([]byte, error) {
				key, err := parseSeed(s.Creds())
				if err != nil {
					return nil, err
				}
				return key.Sign(nonce)
			}))
	}
	if s.NKey != nil {
		first, err := parseSeed(s.NKey())
		if err != nil {
			return nil, mistake("WEIR_NATS_NKEY is not a user seed: give the key that starts with SU")
		}
		options = append(options, nats.Nkey(first.public, func(nonce []byte) ([]byte, error) {
			key, err := parseSeed(s.NKey())
			if err != nil {
				return nil, err
			}
			// The client has no callback for the public key. It holds its lock here, and has
			// already read the old one, so the new one serves from the next attempt on.
			if conn := opened.Load(); conn != nil && conn.Opts.Nkey != key.public {
				conn.Opts.Nkey = key.public
				return nil, errors.New("the NKey was renewed, so connecting again")
			}
			return key.Sign(nonce)
		}))
	}
	return options, nil
}

type userKey struct {
	nkeys.KeyPair
	public string
}

// parseSeed finds the user's seed in text.
func parseSeed(text string) (key userKey, err error) {
	if key.KeyPair, err = nkeys.ParseDecoratedUserNKey([]byte(text)); err == nil {
		key.public, err = key.PublicKey()
	}
	return key, err
}
