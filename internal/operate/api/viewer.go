package api

import (
	"context"
	"regexp"
	"strings"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
)

// credential matches the names of headers that commonly carry one. Tokens, a cost, is not among them.
var credential = regexp.MustCompile(
	`(?i)auth(ori[sz]ation|entication)?\b|cookie|token\b|secret|passw|credential|signature|jwt|session-?id|(api|access|private|subscription|functions|auth)-?key`)

// screened is an operator whose messages show a viewer no credential.
type screened struct{ admin.Operator }

func (s screened) Peek(ctx context.Context, req admin.Peek) ([]admin.Message, error) {
	messages, err := s.Operator.Peek(ctx, req)
	for _, m := range messages {
		screen(ctx, m.Headers)
	}
	return messages, err
}

func (s screened) DeadLetter(ctx context.Context, id admin.DeadID) (admin.DeadLetter, error) {
	dead, err := s.Operator.DeadLetter(ctx, id)
	if dead.Message != nil {
		screen(ctx, dead.Message.Headers)
	}
	return dead, err
}

func screen(ctx context.Context, headers []admin.Header) {
	for i, h := range headers {
		if roleOf(ctx) != Admin && credential.MatchString(strings.ReplaceAll(h.Name, "_", "-")) {
			headers[i].Value = &admin.Data{Text: new(policy.Placeholder)}
		}
	}
}
