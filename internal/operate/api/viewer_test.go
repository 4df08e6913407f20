package api

import (
	"context"
	"strings"
	"testing"

	"github.com/weir/weir/internal/operate/admin"
)

// withMessage has one message, which both waits and is dead.
type withMessage struct {
	admin.Operator
	header string
}

func (w withMessage) message() admin.Message {
	return admin.Message{Headers: []admin.Header{{Name: w.header, Value: &admin.Data{Text: new("its-value")}}}}
}

func (w withMessage) Peek(context.Context, admin.Peek) ([]admin.Message, error) {
	return []admin.Message{w.message()}, nil
}

func (w withMessage) DeadLetter(context.Context, admin.DeadID) (admin.DeadLetter, error) {
	return admin.DeadLetter{Message: new(w.message())}, nil
}

func TestViewersSeeNoCredentialOfAMessage(t *testing.T) {
	op := &withMessage{}
	h := Handler(op, withTokens)
	for forViewer, names := range map[string]string{
		"REDACTED": "Authorization proxy-authorization Cookie Set-Cookie X-Api-Key x_api_key apikey X-Auth-Token X-Auth accessToken " +
			"X-Amz-Security-Token Client-Secret Password X-Hub-Signature-256 Ocp-Apim-Subscription-Key Weir-Original-Authorization",
		"its-value": "Tenant Tokens Content-Type Idempotency-Key Author Nats-Msg-Id traceparent",
	} {
		for op.header = range strings.FieldsSeq(names) {
			for _, r := range []route{{"GET", Prefix + "/tenant/peek?tenant=acme"}, {"GET", Prefix + "/dead-letter?id=1"}} {
				want(t, op.header+" for a viewer", r, send(h, r, "", "Authorization", "Bearer viewer-token"), 200, `"text":"`+forViewer)
				want(t, op.header+" for an admin", r, send(h, r, "", "Authorization", "Bearer admin-token"), 200, `"text":"its-value`)
			}
		}
	}
}
