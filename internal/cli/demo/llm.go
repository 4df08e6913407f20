package demo

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

const samplePrompt = `{"model":"demo","max_tokens":4000,"messages":[{"role":"user","content":"Sum up ticket %d"}]}`

var llm = &Scenario{
	Name: "llm",
	Story: []string{
		"All tenants share one account, which the provider allows 100 calls in 10 s. So the pool has a cap of 8/s.",
		"megacorp submits a batch, and gets what the others leave of the cap. Raise the cap, and a 429 makes everybody wait.",
		"A call reserves 4,000 tokens, and is charged the 173 or so that it used. hooli soon spends its budget for the day.",
		"Completions come back as receipts: nats -s {nats} sub 'receipts.*'",
	},
	Sample: `{"max_tokens":100,"messages":[{"role":"user","content":"Hello"}]}`,
	Goal:   "Add a budget", Command: "limit set hooli 1000000/day fixed delivered",

	flows: []flow{
		{"megacorp", 50, 20 * time.Second, samplePrompt}, {"acme", 2, round, samplePrompt}, {"globex", 1, round, samplePrompt}, {"hooli", 1, round, samplePrompt},
	},
	variables: map[string]string{
		"WEIR_SINK": "{receiver}/v1/messages", "WEIR_SINK_HEADERS": "x-api-key: demo",
		"WEIR_COST_FROM":   "cel:size(body) / 4 + json.max_tokens",
		"WEIR_SETTLE_FROM": "cel:answer.json.usage.input_tokens + answer.json.usage.output_tokens",
		"WEIR_BUSY_SCOPE":  "pool", "WEIR_RECEIPTS": "nats:receipts.{tenant}",
		"WEIR_DEFAULT_LIMIT": "5000000/day fixed delivered",
	},
	rules: `
- {kind: cap, limit: 8/s requests}
- {tenant: hooli, limit: 5000/day fixed delivered}
`,
	endpoint: provider,
}

// provider answers in the shape of Anthropic's Messages API.
func provider() endpoint {
	limit, calls := account{allows: 100, window: 10 * time.Second}, 0
	refuse := func(status int, kind, why string) reply {
		return reply{status: status, body: fmt.Sprintf(`{"type":"error","error":{"type":%q,"message":%q}}`, kind, why)}
	}
	return func(r request) reply {
		var prompt struct {
			MaxTokens int        `json:"max_tokens"`
			Messages  []struct{} `json:"messages"`
		}
		if r.header.Get("X-Api-Key") == "" {
			return refuse(http.StatusUnauthorized, "authentication_error", "x-api-key is required")
		}
		if json.Unmarshal(r.body, &prompt) != nil || prompt.MaxTokens < 1 || len(prompt.Messages) == 0 {
			return refuse(http.StatusBadRequest, "invalid_request_error", "max_tokens and messages are required")
		}
		if wait := limit.take(r.at); wait > 0 {
			answer := refuse(http.StatusTooManyRequests, "rate_limit_error", "the account allows 100 calls in 10 s")
			answer.retryAfter = wait
			return answer
		}
		calls++
		return reply{status: http.StatusOK, after: 300 * time.Millisecond, body: fmt.Sprintf(
			`{"id":"msg_%d","type":"message","role":"assistant","content":[{"type":"text","text":"A made-up answer."}],`+
				`"stop_reason":"end_turn","usage":{"input_tokens":%d,"output_tokens":%d}}`, calls, len(r.body)/4, min(prompt.MaxTokens, 150))}
	}
}
