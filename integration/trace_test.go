package integration

import (
	"net/http"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
)

func TestTraceHeadersSurviveTheDelayLogAndARetry(t *testing.T) {
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		p := newPool(t, kind)
		m := p.Next("acme")
		m.Header = map[string]string{
			"traceparent": "00-5e1f0c9a7b3d4e2f8a6c1d0b9e7f3a25-3c7a91d04be2f658-01",
			"tracestate":  "shop=p:8;r:62,edge=t61", "baggage": "region=eu%20west,canary=true",
		}
		p.Receiver.Script(func(r rig.Request) rig.Answer {
			if wantHeaders(t, r.Header, m.Header); r.Earlier == 0 {
				return rig.Answer{Status: http.StatusServiceUnavailable}
			}
			return rig.Answer{}
		})
		p.Run("tenant", "pause", "acme")
		p.Start(1)
		p.Publish(m)
		awaitBacklog(p, "acme", 1)
		p.Stop() // so that the message is in no worker's memory
		p.Run("tenant", "resume", "acme")
		p.Start(1)
		wantClean(t, p)
	})
}
