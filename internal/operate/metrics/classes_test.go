package metrics

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/api"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

func class(of, name string, received, backlog int64) store.TenantCommit {
	c := tenant(of, received, backlog)
	c.Class = name
	return c
}

func TestClassSeriesAreFewAndPrivate(t *testing.T) {
	rows := []store.TenantCommit{tenant("acme", 9000, 5000), tenant("plain", 1, 0), class("acme", "otp", 3, 0), class("acme", "*", 9, 0)}
	for i := range int64(100) {
		rows = append(rows, class("acme", fmt.Sprint("ad-", i+1), 200, i+1))
	}
	s, _ := running(t, rows...)
	otp := policy.Rule{Key: policy.Key{Kind: policy.Default, Class: "otp"}, Settings: policy.Settings{Priority: new(9), Limit: &throttle.Limits{{Count: 5, Period: time.Second, Burst: 5}}}}
	if err := s.EditRules(t.Context(), "test", []policy.Rule{otp}); err != nil {
		t.Fatal(err)
	}
	m := serve(t, s, onLoopback, 10)
	m.census.refresh(t.Context())
	m.want(`weir_tenant_classes_waiting{tenant="acme"} 100`, `weir_tenant_classes_crowded{tenant="acme"} 1`,
		`weir_class_messages_received_total{class="otp",tenant="acme"} 3`, `weir_class_backlog_messages{class="ad-100",tenant="acme"} 100`,
		`weir_class_limit_remaining{class="otp",limit="5/s burst=5",tenant="acme"} 5`)
	families := m.families()
	if n, tenants := len(families["weir_class_backlog_messages"].Metric), len(families["weir_tenant_classes_waiting"].Metric); n != topClasses || tenants != 1 {
		t.Errorf("%d classes of %d tenants have series", n, tenants)
	}
	locked := serve(t, s, api.Config{AdminToken: "admin-token"}, 10)
	locked.census.refresh(t.Context())
	if text := locked.text(""); strings.Contains(text, "otp") || !strings.Contains(locked.text("admin-token"), "otp") {
		t.Error("classes are shown to the wrong caller")
	}
}
