package metrics

import (
	"slices"

	"github.com/weir/weir/internal/operate/admin"
)

var (
	tenantRemaining = gauge("weir_tenant_limit_remaining", "What is left of one of the tenant's limits, in the units that it counts.", "tenant", "limit")
	tenantResets    = gauge("weir_tenant_limit_reset_timestamp_seconds", "When that limit is whole again, in Unix time.", "tenant", "limit")

	classRemaining = gauge("weir_class_limit_remaining", "What is left of one of the class's own limits.", "tenant", "class", "limit")
	classResets    = gauge("weir_class_limit_reset_timestamp_seconds", "When that limit is whole again, in Unix time.", "tenant", "class", "limit")

	capRemaining   = gauge("weir_pool_cap_remaining", "What is left of one of a shared cap's limits. The whole pool's has no class.", "class", "limit")
	capResets      = gauge("weir_pool_cap_reset_timestamp_seconds", "When that limit is whole again, in Unix time.", "class", "limit")
	capInFlight    = gauge("weir_pool_cap_calls_in_flight", "Calls in flight under a shared cap.", "class")
	capConcurrency = gauge("weir_pool_cap_concurrency", "The most calls in flight that a shared cap allows, if it has such a bound.", "class")
)

func reportQuotas(out *samples, remaining, resets family, quotas []admin.Quota, whose ...string) {
	for _, q := range quotas {
		labels := slices.Concat(whose, []string{q.Limit})
		out.count(remaining, q.Remaining, labels...)
		out.count(resets, q.ResetsAt.Unix(), labels...)
	}
}

func reportCaps(out *samples, caps []admin.Cap) {
	for _, c := range caps {
		reportQuotas(out, capRemaining, capResets, c.Limits, c.Class)
		out.count(capInFlight, int64(c.InFlight), c.Class)
		if c.Concurrency > 0 {
			out.count(capConcurrency, int64(c.Concurrency), c.Class)
		}
	}
}
