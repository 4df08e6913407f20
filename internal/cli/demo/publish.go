package demo

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/api"
)

// The headers of the demo's messages. The first is the default of WEIR_TENANT_FROM.
const (
	tenantHeader = "Tenant"
	sentHeader   = "Demo-Sent" // Unix microseconds
	numberHeader = "Demo-Number"
)

// The bounds of a stream or topic that the demo creates, and of a user's own message.
const (
	maxStreamBytes = 256 << 20
	maxStreamAge   = 24 * time.Hour
	maxOwnBody     = 64 << 10
)

// publisher writes to the source. It is safe for concurrent use.
type publisher interface {
	// publish returns once the broker has acknowledged all the events.
	publish(context.Context, []event) error
	close()
}

func (e event) headers() map[string]string {
	headers := map[string]string{tenantHeader: e.tenant, sentHeader: strconv.FormatInt(time.Now().UnixMicro(), 10)}
	if e.number > 0 {
		headers[numberHeader], headers["Content-Type"] = strconv.FormatInt(e.number, 10), "application/json"
	}
	return headers
}

// publishHandler lets someone with no NATS client publish a message. No web page can use it.
func publishHandler(out publisher) http.Handler {
	publish := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tenant := strings.TrimSpace(r.PathValue("tenant"))
		if message.CheckTenant(tenant) != nil || strings.ContainsFunc(tenant, unicode.IsControl) {
			http.Error(w, "end the URL with a tenant's name: printable text of up to 256 bytes", http.StatusBadRequest)
			return
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxOwnBody))
		if err != nil {
			http.Error(w, "the demo takes a body of up to 64 KiB", http.StatusRequestEntityTooLarge)
			return
		}
		if err := out.publish(r.Context(), []event{{tenant: tenant, body: body}}); err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		fmt.Fprintln(w, "Published. Watch it arrive in the demo.")
	})
	return api.Guard(api.Config{Loopback: true}, http.NewCrossOriginProtection().Handler(publish))
}
