package compat

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/operate/metrics"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/memstore"
	"github.com/weir/weir/internal/store/storetest"
)

// busyStore holds enough for every metric to have a series.
func busyStore(t *testing.T) store.Store {
	s, now := memstore.New(), time.Now()
	storetest.Join(t, s, time.Hour, store.Lead, 0).Commit(store.Commit{
		Status: store.WorkerStatus{Clock: now, Lag: &store.Lag{At: now, Inbox: []store.InboxLag{{Records: 1}}}},
		Shards: []store.ShardCommit{{Tenants: []store.TenantCommit{{
			TenantState: store.TenantState{Tenant: "acme", Status: store.TenantStatus{Backlog: 5, Oldest: now, WaitingOn: store.WaitingOnLimit}},
			Add:         store.Counters{Received: 5},
		}, {TenantState: store.TenantState{Tenant: "acme", Class: "otp"}}}}},
	})
	rule := policy.Rule{Key: policy.Key{Kind: policy.Default}, Settings: policy.Settings{Limit: new(limits(t, "1/s"))}}
	shared := policy.Rule{Key: policy.Key{Kind: policy.Cap, Class: "otp"}, Settings: policy.Settings{Limit: rule.Settings.Limit, Concurrency: new(1)}}
	class := policy.Rule{Key: policy.Key{Kind: policy.Default, Class: "otp"}, Settings: rule.Settings}
	ok(t, s.EditRules(t.Context(), "test", []policy.Rule{rule, shared, class}))
	return s
}

// TestMetrics has a metric's labels on one line, since another label changes what queries return.
func TestMetrics(t *testing.T) {
	s, log := busyStore(t), slog.New(slog.DiscardHandler)
	service := admin.New(s)
	m := metrics.New(metrics.Config{
		Settings: &settings.Settings{Pool: "p", MetricsTop: 1}, Store: s, Admin: service, Health: health.New(log), Log: log,
	})
	defer m.Close()
	handler := m.Handler(api.Handler(service, api.Config{Loopback: true}))
	var text []byte
	await(t, "a scrape with tenants", func() bool {
		text = get(t, handler, "/metrics")
		return bytes.Contains(text, []byte("weir_tenant_"))
	})
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	ok(t, err)
	var lines []string
	for name, family := range families {
		var labels []string
		for _, label := range family.Metric[0].Label {
			labels = append(labels, label.GetName())
		}
		if strings.HasPrefix(name, "weir_") {
			lines = append(lines, fmt.Sprintf("%s{%s} %s", name, strings.Join(labels, ","), strings.ToLower(family.GetType().String())))
		}
	}
	wantListed(t, "names/metrics", lines)
}
