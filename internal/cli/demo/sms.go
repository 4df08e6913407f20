package demo

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

const loginCode = `{"kind":"otp","to":"+12025550100","text":"Your code is %06d"}`

var sms = &Scenario{
	Name: "sms",
	Story: []string{
		"Each tenant may send 20 texts a second, and all of them together 40, since they share one account with the carrier.",
		"megacorp starts a campaign of 4,000 texts. Its login codes share that limit, but their class has priority, so they pass the campaign.",
	},
	Sample: `{"kind":"otp","to":"+12025550100","text":"Hello"}`,
	Goal:   "Hold a class", Command: "tenant pause megacorp --class campaign",

	flows: []flow{
		{"megacorp", 200, 20 * time.Second, `{"kind":"campaign","to":"+12025550100","text":"Sale! Use coupon %d"}`},
		{"megacorp", 2, round, loginCode}, {"acme", 3, round, loginCode}, {"globex", 1, round, loginCode},
	},
	variables: map[string]string{"WEIR_SINK": "{receiver}/sms", "WEIR_CLASS_FROM": "json:kind", "WEIR_DEFAULT_LIMIT": "20/s", "WEIR_BUSY_SCOPE": "pool"},
	rules: `
- {kind: cap, limit: 40/s}
- {kind: default, class: otp, priority: 9, ttl: 2m}
`,
	endpoint: carrier,
}

func carrier() endpoint {
	limit, texts := account{allows: 500, window: 10 * time.Second}, 0
	return func(r request) reply {
		var text struct{ To, Text string }
		if json.Unmarshal(r.body, &text) != nil || text.To == "" || text.Text == "" {
			return reply{status: http.StatusBadRequest, body: `{"error":"to and text are required"}`}
		}
		if wait := limit.take(r.at); wait > 0 {
			return reply{status: http.StatusTooManyRequests, retryAfter: wait, body: `{"error":"the account allows 500 texts in 10 s"}`}
		}
		texts++
		return reply{status: http.StatusCreated, body: fmt.Sprintf(`{"id":"sms_%d","status":"queued"}`, texts)}
	}
}
