package delivery

import "strings"

// ReservedHeader reports whether an HTTP header belongs to the connection or to Weir.
func ReservedHeader(name string) bool {
	// CGI-style servers read Weir_Tenant as Weir-Tenant.
	switch name = strings.ReplaceAll(strings.ToLower(name), "_", "-"); name {
	case "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings",
		"content-length", "expect", "accept-encoding", "proxy", "idempotency-key",
		"webhook-id", "webhook-timestamp", "webhook-signature":
		return true
	}
	return strings.HasPrefix(name, "weir-") || strings.HasPrefix(name, "proxy-")
}
