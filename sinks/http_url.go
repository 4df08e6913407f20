package sinks

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// tenantMark stands for {tenant} in a parsed URL. It is legal, and never escaped, in every part.
const tenantMark = "weir0tenant0mark"

// hostLabel has no capitals, since Acme and acme are two tenants but would be one host.
var hostLabel = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// placeholder matches {subject} and the like, but not JSON in a query.
var placeholder = regexp.MustCompile(`\{\s*[\w.:-]+\s*\}`)

// urlTemplate is a URL with tenantMark for each {tenant}, and RawPath always set.
type urlTemplate struct{ url url.URL }

// parseConfiguredURL also refuses a placeholder that would be sent as text.
func parseConfiguredURL(text string) (urlTemplate, error) {
	if placeholder.MatchString(parseTemplate(text).fill(tenantMark)) {
		return urlTemplate{}, errors.New("the URL has an unknown placeholder: only {tenant} is filled in; write braces that are text as %7B and %7D")
	}
	return parseURLTemplate(text)
}

// parseURLTemplate's errors never quote text, which may hold secrets.
func parseURLTemplate(text string) (urlTemplate, error) {
	u, err := url.Parse(parseTemplate(text).fill(tenantMark))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return urlTemplate{}, errors.New("the URL is not a valid http:// or https:// URL with a host")
	}
	if strings.Contains(u.User.String()+u.Fragment, tenantMark) {
		return urlTemplate{}, errors.New("{tenant} may stand only in the URL's host name, path and query")
	}
	if strings.HasSuffix("."+strings.TrimSuffix(u.Hostname(), "."), "."+tenantMark) {
		return urlTemplate{}, errors.New("{tenant} would let messages choose any host: add a domain after it")
	}
	u.RawPath = u.EscapedPath()
	u.RawQuery = escapeBytes(u.RawQuery, '%', func(b byte) bool { return b > ' ' && b <= '~' })
	return urlTemplate{*u}, nil
}

func (t *urlTemplate) fill(tenant string) (*url.URL, error) {
	u := t.url
	if strings.Contains(u.Host, tenantMark) {
		if !hostLabel.MatchString(tenant) {
			return nil, rejected(errors.New("the tenant's name cannot stand in a host name: " +
				"only up to 63 of a-z, 0-9 and inner hyphens can"))
		}
		u.Host = strings.ReplaceAll(u.Host, tenantMark, tenant)
	}
	escaped := strings.ReplaceAll(url.QueryEscape(tenant), "+", "%20")
	if strings.Trim(tenant, ".") == "" {
		escaped = strings.Repeat("%2E", len(tenant))
	}
	u.Path = strings.ReplaceAll(u.Path, tenantMark, tenant)
	u.RawPath = strings.ReplaceAll(u.RawPath, tenantMark, escaped)
	u.RawQuery = strings.ReplaceAll(u.RawQuery, tenantMark, escaped)
	return &u, nil
}

// target returns where m goes, and whether the configured headers go there.
func (h *HTTP) target(m *Message) (target *url.URL, configured bool, err error) {
	if h.webhooks && m.Webhook.URL == "" {
		return nil, false, busy(errors.New("the tenant has no webhook URL"))
	}
	standard, standardErr := h.url.fill(m.Tenant)
	if m.Webhook.URL == "" {
		return standard, true, standardErr
	}
	own, err := parseURLTemplate(m.Webhook.URL)
	if err != nil {
		// The policy is at fault, so the messages wait until it is put right.
		return nil, false, busy(fmt.Errorf("the tenant's webhook: %w", err))
	}
	if target, err = own.fill(m.Tenant); err != nil {
		return nil, false, err
	}
	return target, h.webhooks || standardErr == nil && origin(target) == origin(standard), nil
}

func origin(u *url.URL) string {
	defaultPort := "80"
	if u.Scheme == "https" {
		defaultPort = "443"
	}
	return u.Scheme + " " + strings.ToLower(u.Hostname()) + " " + cmp.Or(u.Port(), defaultPort)
}
