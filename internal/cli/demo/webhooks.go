package demo

import (
	"crypto/rand"
	"net/http"
	"time"
)

var webhooks = &Scenario{
	Name: "webhooks",
	Story: []string{
		"Each customer has its own URL, and takes 50/s. megacorp floods, and acme never notices.",
		"globex answers 503 and umbrella hangs: both get only probes. initech answers 410, which pauses it. hooli has no URL yet.",
		"The events of all four are kept.",
	},
	Sample: "hello",
	Goal:   "Mend a URL", Command: "limit set globex --url {receiver}/hooks/globex",

	flows: []flow{
		orders("megacorp", floodRate, floodLength), orders("acme", 10, round),
		orders("globex", 5, round), orders("umbrella", 2, round), orders("initech", 2, round), orders("hooli", 2, round),
	},
	variables: map[string]string{
		"WEIR_SINK": "webhooks", "WEIR_SINK_ALLOW_NETS": "127.0.0.1", "WEIR_SINK_PASS_HEADERS": "Content-Type, Demo-*",
		"WEIR_DEFAULT_LIMIT": "50/s", "WEIR_SINK_TIMEOUT": "10s", "WEIR_DRAIN_TIMEOUT": "1s",
		// Capital letters and digits are base64.
		"WEIR_SINK_SIGNING_SECRETS": "whsec_" + (rand.Text() + rand.Text())[:44],
	},
	rules: `
- {tenant: megacorp, url: "{receiver}/hooks/megacorp"}
- {tenant: acme, url: "{receiver}/hooks/acme", concurrency: 1}
- {tenant: me, url: "{receiver}/hooks/me"}
- {tenant: globex, url: "{receiver}/down"}
- {tenant: umbrella, url: "{receiver}/hang"}
- {tenant: initech, url: "{receiver}/gone"}
`,
	endpoint: func() endpoint { return customer },
}

// customer behaves as its URL's path says.
func customer(r request) reply {
	switch {
	case r.path == "/down":
		return reply{status: http.StatusServiceUnavailable, body: "down for maintenance"}
	case r.path == "/gone":
		return reply{status: http.StatusGone, body: "we have moved"}
	case r.path == "/hang":
		return reply{status: http.StatusGatewayTimeout, after: time.Hour}
	case r.header.Get("Webhook-Signature") == "":
		return reply{status: http.StatusUnauthorized, body: "the event is not signed"}
	}
	return reply{status: http.StatusOK, body: "thanks"}
}
