package api

import "testing"

func TestProfilesAreForTheAdminAlone(t *testing.T) {
	const gzipped = "\x1f\x8b"
	h := newHandler(withTokens)
	for path, answer := range map[string]struct {
		status int
		text   string
	}{
		"heap": {200, gzipped}, "profile?seconds=1": {200, gzipped}, "profile?seconds=301": {422, "from 1 to 300"}, "": {404, "heap"},
	} {
		r := route{"GET", ProfilePrefix + path}
		want(t, "no token", r, send(h, r, ""), 401, "token")
		want(t, "viewer", r, send(h, r, "", "Authorization", "Bearer viewer-token"), 403, "WEIR_ADMIN_TOKEN")
		want(t, "admin", r, send(h, r, "", "Authorization", "Bearer admin-token"), answer.status, answer.text)
		want(t, "off loopback", r, send(newHandler(Config{}), r, ""), 403, "loopback")
	}
}
