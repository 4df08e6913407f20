package settings

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/semaphore"
)

const (
	tokenTimeout = 10 * time.Second
	// assumedLife stands in when the issuer does not say how long a token lasts.
	assumedLife = 2 * time.Minute
)

// tokens gets bearer tokens for client credentials. It renews one at half its life, because a broker
// ends a session when its token expires: the sign-in that prolongs the session needs a newer one.
type tokens struct {
	variable string
	secret   func() string

	turn            *semaphore.Weighted // guards the rest
	config          clientcredentials.Config
	token           string
	renewAt, expiry time.Time
}

func newTokens(variable string, config clientcredentials.Config, secret func() string) *tokens {
	return &tokens{variable: variable, secret: secret, turn: semaphore.NewWeighted(1), config: config}
}

// get keeps to the old token while it is valid and the issuer is down.
func (t *tokens) get(ctx context.Context) (string, error) {
	if err := t.turn.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer t.turn.Release(1)
	if time.Now().Before(t.renewAt) {
		return t.token, nil
	}
	if err := t.fetch(ctx); err != nil && !time.Now().Before(t.expiry) {
		return "", fmt.Errorf("get a token from %s: %w", t.variable, err)
	}
	t.renewAt = time.Now().Add(time.Until(t.expiry) / 2)
	return t.token, nil
}

// fetch leaves the URL and the answer's body out of its errors, since either may hold a secret.
func (t *tokens) fetch(ctx context.Context) error {
	t.config.ClientSecret = t.secret()
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	token, err := t.config.Token(ctx)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return fmt.Errorf("the answer is %d %.40q", refusal.Response.StatusCode, refusal.ErrorCode)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	if err != nil {
		return err
	}
	if t.token, t.expiry = token.AccessToken, token.Expiry; t.expiry.IsZero() {
		t.expiry = time.Now().Add(assumedLife)
	}
	return nil
}
