package sinks

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// passList names the headers of a message that are passed on. A name may end in *.
type passList []string

func newPassList(names []string, webhooks bool) (passList, error) {
	switch {
	case names == nil && webhooks:
		return passList{"Content-Type", "Content-Encoding"}, nil
	case names == nil:
		return passList{"*"}, nil
	}
	list := make(passList, len(names))
	for i, name := range names {
		list[i] = strings.TrimSpace(name)
		if !httpguts.ValidHeaderFieldName(list[i]) || strings.Contains(strings.TrimSuffix(list[i], "*"), "*") {
			return nil, fmt.Errorf("header %d to pass on is not a name, or the start of one and a *", i+1)
		}
	}
	return list, nil
}

func (l passList) has(name string) bool {
	return slices.ContainsFunc(l, func(listed string) bool {
		start, open := strings.CutSuffix(listed, "*")
		return hasPrefixFold(name, start) && (open || len(name) == len(start))
	})
}

var credentialName = regexp.MustCompile(`(?i)^host$|auth|cookie|key|token|secret|password`)

// checkFitForAll refuses configured headers that must not go to every customer.
func checkFitForAll(header http.Header) error {
	for name := range header {
		if credentialName.MatchString(name) {
			return fmt.Errorf("header %s looks like it is for one endpoint, and would go to every tenant's", name)
		}
	}
	return nil
}
