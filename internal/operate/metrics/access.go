package metrics

import (
	"net/http"
	"net/url"

	"github.com/weir/weir/internal/operate/api"
)

// mayRead asks the admin API whether it would serve the caller. So there is one rule for both,
// and a wrong token counts against the same allowance: /metrics is no way to guess faster.
func mayRead(adminAPI http.Handler, r *http.Request) bool {
	session := r.Clone(r.Context())
	session.Method, session.URL = http.MethodGet, &url.URL{Path: api.Prefix + "/session"}
	session.Header.Set("Accept", "application/json")
	answer := &statusOnly{header: http.Header{}}
	adminAPI.ServeHTTP(answer, session)
	return answer.status == http.StatusOK
}

// statusOnly keeps the status that a handler sets, and discards the rest of its response.
type statusOnly struct {
	header http.Header
	status int
}

func (s *statusOnly) Header() http.Header       { return s.header }
func (s *statusOnly) WriteHeader(status int)    { s.status = status }
func (*statusOnly) Write(b []byte) (int, error) { return len(b), nil }
