package policy

import (
	"encoding/base64"
	"fmt"
	"strings"
)

// shortestKey is the least that the Standard Webhooks specification asks for.
const shortestKey = 24

// WarnOfSecrets names the first signing secret that is easy to guess, without repeating it. It is empty if none is.
func WarnOfSecrets(secrets []string) string {
	for i, secret := range secrets {
		if key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_")); err == nil && secret != Placeholder && len(key) < shortestKey {
			return fmt.Sprintf("signing secret %d is shorter than %d bytes, so its signatures are easier to forge; "+
				"make one with: echo whsec_$(openssl rand -base64 32)", i+1, shortestKey)
		}
	}
	return ""
}
