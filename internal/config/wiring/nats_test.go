package wiring

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/weir/weir/internal/config/settings"
)

func TestCredentialsInANATSURLFollowItsFile(t *testing.T) {
	for _, c := range []struct{ first, second, want string }{
		{"nats://u:old@a,nats://u:old@b", "nats://u:n%2Fw@a,nats://u:n%2Fw@b", `nats://a,nats://b "u" "n/w" ""`},
		{"tls://old@a:1", "tls://new@a:1", `tls://a:1 "" "" "new"`},
		{"nats://u:p@a,nats://v:q@b", "nats://u:p@a,nats://v:r@b", `nats://u:p@a,nats://v:q@b "" "" ""`},
	} {
		path := filepath.Join(t.TempDir(), "url")
		write := func(text string) {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		write(c.first)
		variables := settings.Unset()
		if unknown := variables.Set(map[string]string{"WEIR_NATS_URL_FILE": path, "WEIR_NATS_STREAM": "S"}); unknown != nil {
			t.Fatal(unknown)
		}
		s, err := variables.Check(settings.Producer)
		if err != nil {
			t.Fatal(err)
		}
		server := NATSServer(s.NATS)
		write(c.second)
		var now [2]string
		for i, secret := range []func() string{server.Password, server.Token} {
			if secret != nil {
				now[i] = secret()
			}
		}
		if got := fmt.Sprintf("%s %q %q %q", server.URL, server.User, now[0], now[1]); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
