package settings

import (
	"crypto/tls"
	"crypto/x509"
	"net/netip"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weir/weir/internal/policy"
)

// webhookDefaults suit endpoints that belong to others, and may be down for a weekend. Any rule wins over them.
func (r *reader) webhookDefaults(s *Settings) {
	const minute, day = 60, 24 * 60 * 60
	d := &s.Default
	d.MaxBackoffSeconds, d.MaxAgeSeconds, d.PauseAfterSeconds = new(int64(15*minute)), new(int64(3*day)), new(int64(5*day))
	if !r.MaxAttempts.given() {
		d.MaxAttempts = new(policy.UnlimitedAttempts)
	}
	s.Extract = s.Extract.KeepingIDs()
}

// listOrNone is nil if v is not given, and empty for "none".
func (r *reader) listOrNone(v *list) []string {
	items := get(r, v)
	if len(items) == 1 && strings.EqualFold(items[0], "none") || v.given() && items == nil {
		return []string{}
	}
	return items
}

func (r *reader) allowNets() []netip.Prefix {
	items := r.listOrNone(&r.SinkAllowNets)
	if items == nil {
		return nil
	}
	nets := make([]netip.Prefix, len(items))
	for i, item := range items {
		var err error
		if addr, notBare := netip.ParseAddr(item); notBare == nil {
			nets[i] = netip.PrefixFrom(addr.Unmap(), addr.Unmap().BitLen())
		} else if nets[i], err = netip.ParsePrefix(item); err != nil {
			r.fail(&r.SinkAllowNets, "is wrong: %.60q is not an address, or a network such as 10.1.0.0/16", item)
		}
	}
	return nets
}

func (r *reader) passHeaders() []string {
	names := r.listOrNone(&r.SinkPassHeaders)
	if len(names) == 1 && strings.EqualFold(names[0], "all") {
		return []string{"*"}
	}
	for i, name := range names {
		if !httpguts.ValidHeaderFieldName(name) || strings.Contains(strings.TrimSuffix(name, "*"), "*") {
			r.fail(&r.SinkPassHeaders, "is wrong: item %d is not a header's name, or the start of one and a *", i+1)
		}
	}
	return names
}

// tenantTLS trusts the sink's own authorities beside the system's. It is nil if the sink has none.
func (r *reader) tenantTLS(own *tls.Config) *tls.Config {
	if own == nil || own.RootCAs == nil {
		return nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil
	}
	config := own.Clone()
	config.RootCAs = roots
	roots.AppendCertsFromPEM([]byte(r.armored(&r.SinkTLS.CA)))
	return config
}
