package endpoints

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

const (
	apiKey           = "sk-test-key"
	statusOverloaded = 529
	// A request reserves maxTokens, and uses from leastTokens to mostTokens.
	maxTokens, leastTokens, mostTokens = 4000, 150, 250
	inputTokens                        = 50
)

// provider answers in the shape of Anthropic's Messages API. All tenants share its one account.
type provider struct {
	// overloaded is the share of requests that get 529 at random.
	overloaded float64
	// The account's first allowance of requests is followed by 429 for the length of pause. Zero is no limit.
	allowance int
	pause     time.Duration
	latency   time.Duration

	mu      sync.Mutex
	dice    *rand.Rand
	calls   []call
	resetAt time.Time
}

// call is a request, and what the provider made of it.
type call struct {
	checker.Ref
	at     time.Time
	status int
	tokens int
	body   string
}

// prompt is the body of a request. The provider always answers "fail with N" with status N.
type prompt struct {
	Model     string `json:"model"`
	MaxTokens int    `json:"max_tokens"`
	Messages  []turn `json:"messages"`
}

type turn struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

func ask(m *rig.Message, tokens int, text string) {
	m.Body, _ = json.Marshal(prompt{Model: "model-1", MaxTokens: tokens, Messages: []turn{{"user", text}}}) // it cannot fail
}

func hello(m *rig.Message) { ask(m, maxTokens, "Hello") }

// pool starts the provider, and returns a pool that calls it and settles by its usage.
func (v *provider) pool(t *testing.T, env ...string) *rig.Pool {
	t.Helper()
	v.dice = rand.New(rand.NewPCG(1, 2))
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/messages", v.serve)
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return rig.New(t, rig.NATS, append([]string{
		"WEIR_SINK=" + server.URL + "/v1/messages",
		"WEIR_SINK_HEADERS=x-api-key: " + apiKey + ", anthropic-version: 2023-06-01, content-type: application/json",
		"WEIR_COST_FROM=json:max_tokens",
		"WEIR_SETTLE_FROM=cel:answer.json.usage.input_tokens + answer.json.usage.output_tokens",
	}, env...)...)
}

func (v *provider) serve(w http.ResponseWriter, r *http.Request) {
	var asked prompt
	if json.NewDecoder(r.Body).Decode(&asked) != nil {
		panic(http.ErrAbortHandler) // not a whole request: its worker was killed
	}
	w.Header().Set("Content-Type", "application/json")
	c := v.answer(r.Header, asked, w.Header())
	if c.status == http.StatusOK {
		time.Sleep(v.latency)
	}
	w.WriteHeader(c.status)
	fmt.Fprint(w, c.body)
}

func (v *provider) answer(request http.Header, asked prompt, response http.Header) call {
	v.mu.Lock()
	defer v.mu.Unlock()
	c := call{Ref: checker.Ref{Tenant: request.Get("Weir-Tenant"), ID: request.Get(rig.IDHeader)}, at: time.Now(), status: http.StatusOK}
	if v.allowance > 0 && len(v.calls) == v.allowance {
		v.resetAt = c.at.Add(v.pause)
	}
	response.Set("Request-Id", fmt.Sprint("req_", len(v.calls)))
	switch failure, fails := strings.CutPrefix(asked.Messages[0].Content, "fail with "); {
	case request.Get("X-Api-Key") != apiKey || request.Get("Anthropic-Version") == "":
		c.status = http.StatusUnauthorized
	case c.at.Before(v.resetAt):
		c.status = http.StatusTooManyRequests
		response.Set("Retry-After", fmt.Sprint(math.Ceil(v.resetAt.Sub(c.at).Seconds())))
		response.Set("Anthropic-Ratelimit-Requests-Limit", strconv.Itoa(v.allowance))
		response.Set("Anthropic-Ratelimit-Requests-Remaining", "0")
		response.Set("Anthropic-Ratelimit-Requests-Reset", v.resetAt.Add(time.Second).UTC().Format(time.RFC3339))
	case fails:
		c.status, _ = strconv.Atoi(failure)
	case v.dice.Float64() < v.overloaded:
		c.status = statusOverloaded
		response.Set("X-Should-Retry", "true")
	}
	if c.status == http.StatusOK {
		c.tokens = leastTokens + v.dice.IntN(mostTokens-leastTokens+1)
		c.body = fmt.Sprintf(`{"id":"msg_%d","type":"message","role":"assistant","model":%q,"content":[{"type":"text","text":%q}],`+
			`"stop_reason":"end_turn","stop_sequence":null,"usage":{"input_tokens":%d,"output_tokens":%d}}`,
			len(v.calls), asked.Model, strings.Repeat("blåbær ", c.tokens-inputTokens), inputTokens, c.tokens-inputTokens)
	} else {
		c.body = fmt.Sprintf(`{"type":"error","error":{"type":%q,"message":"The request was refused."}}`, cmp.Or(errorTypes[c.status], "api_error"))
	}
	v.calls = append(v.calls, c)
	return c
}

var errorTypes = map[int]string{
	http.StatusUnauthorized: "authentication_error", http.StatusTooManyRequests: "rate_limit_error", statusOverloaded: "overloaded_error",
}

// answered returns the calls so far that got that status, in order of arrival.
func (v *provider) answered(status int) []call {
	v.mu.Lock()
	all := v.calls // only ever appended to
	v.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(all), func(c call) bool { return c.status != status })
}

// completions returns each message's successful calls.
func (v *provider) completions() map[checker.Ref][]call {
	all := map[checker.Ref][]call{}
	for _, c := range v.answered(http.StatusOK) {
		all[c.Ref] = append(all[c.Ref], c)
	}
	return all
}

// wantCompletedOnce expects n messages to have a completion, and none to have two.
func (v *provider) wantCompletedOnce(t *testing.T, n int) {
	t.Helper()
	messages, calls := len(v.completions()), len(v.answered(http.StatusOK))
	rig.Check(t, rig.Want(messages == n && calls == n, "%d of %d messages were completed, in %d calls", messages, n, calls))
}
