package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/throttle"
)

// Role is what a caller may do.
type Role string

// The roles.
const (
	Admin  Role = "admin"
	Viewer Role = "viewer"
)

// actorHeader carries, percent-encoded, who the caller says it is.
const actorHeader = "Weir-Actor"

// wrongTokens is how many wrong tokens one client address may try, at once and then per minute.
const wrongTokens = 30

type authenticator struct {
	cfg Config

	// mu makes checking and charging one step, so that parallel attempts gain nothing.
	mu       sync.Mutex
	failures *throttle.Keyed[string]
}

func newAuthenticator(cfg Config) *authenticator {
	// The limit is a valid constant, so there is no error.
	failures, _ := throttle.NewKeyed[string](throttle.Limits{{Count: wrongTokens, Period: time.Minute, Burst: wrongTokens}}, 10_000)
	return &authenticator{cfg: cfg, failures: failures}
}

// require passes on the requests that the caller's role allows.
func (a *authenticator) require(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		role, wait := a.identify(r)
		switch {
		case wait > 0:
			throttle.TooManyRequests(w, wait)
		case role == "":
			w.Header().Set("WWW-Authenticate", `Bearer realm="weir"`)
			refuse(w, http.StatusUnauthorized, "the token is missing or wrong: send WEIR_ADMIN_TOKEN or WEIR_VIEWER_TOKEN as Authorization: Bearer")
		case role != Admin && isWrite(r):
			refuse(w, http.StatusForbidden, "the viewer's token can only read: use WEIR_ADMIN_TOKEN")
		default:
			ctx := context.WithValue(r.Context(), roleKey{}, role)
			next.ServeHTTP(w, r.WithContext(admin.WithActor(ctx, actorOf(r))))
		}
	})
}

// identify returns the caller's role, if it has one, or how long its address must wait. While
// an address waits the right token is refused too, or guessing could go on at full speed. A
// request without a token guesses nothing, and is not counted.
func (a *authenticator) identify(r *http.Request) (Role, time.Duration) {
	if !a.cfg.hasToken() {
		return Admin, 0
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); token == "" || !strings.EqualFold(scheme, "Bearer") {
		return "", 0
	}
	isAdmin, isViewer := sameToken(token, a.cfg.AdminToken), sameToken(token, a.cfg.ViewerToken)

	a.mu.Lock()
	defer a.mu.Unlock()
	now, client := time.Now(), throttle.ClientAddr(r)
	switch wait := a.failures.Wait(now, client, 1); {
	case wait > 0:
		return "", wait
	case isAdmin:
		return Admin, 0
	case isViewer:
		return Viewer, 0
	}
	return "", a.failures.Take(now, client, 1)
}

// sameToken compares hashes, so that its time tells nothing of where the two differ.
func sameToken(given, want string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(want))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

type roleKey struct{}

func roleOf(ctx context.Context) Role {
	role, _ := ctx.Value(roleKey{}).(Role)
	return role
}

// actorOf adds the caller's address to its own word, which nothing proves.
func actorOf(r *http.Request) string {
	addr, _, _ := net.SplitHostPort(r.RemoteAddr)
	name, err := url.QueryUnescape(r.Header.Get(actorHeader))
	if err != nil || message.CheckTenant(name) != nil { // the same text is safe to store
		return "API from " + addr
	}
	return fmt.Sprintf("%s (API from %s)", name, addr)
}
