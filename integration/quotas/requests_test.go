package quotas

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestEachKeyKeepsItsOrderAndWaitsOnlyForItself(t *testing.T) {
	t.Parallel()
	const keys, each, latency = 8, 20, 20 * time.Millisecond
	p := rig.New(t, rig.NATS, "WEIR_ORDER_BY=header:"+rig.OrderHeader, "WEIR_DEFAULT_CONCURRENCY=16", "WEIR_MAX_ATTEMPTS=100")
	var overlaps []error
	last, accepted := map[string]time.Time{}, 0
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		key := r.Header.Get(rig.OrderHeader)
		overlaps = append(overlaps, rig.Want(r.At.Sub(last[key]) >= latency, "message %s came while another of %s was in flight", r.ID, key))
		last[key] = r.At
		// The very first message fails until every other key is done.
		if r.ID == "1" && accepted < (keys-1)*each {
			return rig.Answer{Status: http.StatusInternalServerError, Delay: latency}
		}
		accepted++
		return rig.Answer{Delay: latency}
	})
	p.Start(1)
	dump(p, "acme", keys*each, func(i int, m *rig.Message) { m.OrderKey = fmt.Sprint("order-", i/2%keys) })
	p.AwaitDelivered()
	h := finish(t, p)
	p.Receiver.Script(nil)
	rig.Check(t, h.CheckOrder(checker.PerKey, 0), errors.Join(overlaps...), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
}

// inspect has the receiver hand over each request, of which a test must have only a few unread.
func inspect(r *rig.Receiver, answer func(rig.Request) rig.Answer) <-chan rig.Request {
	requests := make(chan rig.Request, 100)
	r.Script(func(q rig.Request) rig.Answer {
		requests <- q
		return answer(q)
	})
	return requests
}

func next(t *testing.T, requests <-chan rig.Request) (r rig.Request) {
	t.Helper()
	select {
	case r = <-requests:
	case <-time.After(rig.Patience()):
		t.Fatal("no request came")
	}
	return r
}

func TestAWebhookIsSignedThroughARotation(t *testing.T) {
	t.Parallel()
	secretOf := func(letter string) string {
		return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(letter, 32)))
	}
	old, fresh := secretOf("a"), secretOf("b")
	verifies := func(secret string, r rig.Request) bool {
		hook, err := standardwebhooks.NewWebhook(secret)
		rig.Must(t, err)
		return hook.Verify(r.Body, r.Header) == nil
	}
	p, own := rig.New(t, rig.NATS), rig.NewReceiver(t)
	accept := func(rig.Request) rig.Answer { return rig.Answer{} }
	hooked, plain := inspect(own, accept), inspect(p.Receiver, accept)
	p.Run("limit", "set", "acme", "--url", own.URL+"/hooks/acme", "--secret-file", tempFile(t, "secrets", old))
	worker := p.Start(1)[0]

	// trusted is the secret that the receiver has while the tenant's secrets change to the given ones.
	for _, step := range []struct{ trusted, secrets string }{{old, old}, {old, old + "\n" + fresh}, {fresh, fresh}} {
		p.Run("limit", "set", "acme", "--secret-file", tempFile(t, "secrets", step.secrets))
		rig.Await(t, "the secrets to apply", func() error {
			p.Dump("acme", 1)
			r := next(t, hooked)
			rig.Check(t, rig.Want(verifies(step.trusted, r), "the receiver cannot verify message %s", r.ID),
				rig.Want(r.Path == "/hooks/acme", "message %s went to %s", r.ID, r.Path))
			byOld, byFresh := verifies(old, r), verifies(fresh, r)
			return rig.Want(byOld == strings.Contains(step.secrets, old) && byFresh == strings.Contains(step.secrets, fresh),
				"signed by the old secret: %t; by the new: %t", byOld, byFresh)
		})
	}

	p.Dump("globex", 1)
	r := next(t, plain)
	rig.Check(t, rig.Want(r.Tenant == "globex" && r.Header.Get("Webhook-Signature") == "", "the pool's sink got %+v", r))
	shown := worker.Log() + p.Run("limit", "export") + p.Run("limit", "history", "--json") + p.Run("limit", "get", "acme", "--json")
	for _, secret := range []string{old, fresh} {
		rig.Check(t, rig.Want(!strings.Contains(shown, strings.TrimPrefix(secret, "whsec_")), "a secret is shown in:\n%s", shown))
	}
}
