package endpoints

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

// Unsettled, this budget would end after 25 calls.
func TestABudgetCountsWhatWasUsed(t *testing.T) {
	t.Parallel()
	const budget, messages, concurrency, lowEstimate = 100_000, 560, 8, 10
	v := &provider{overloaded: 0.01}
	p := v.pool(t, fmt.Sprintf("WEIR_DEFAULT_LIMIT=%d/day log delivered", budget), fmt.Sprint("WEIR_DEFAULT_CONCURRENCY=", concurrency))
	p.Start(workers)
	careful, hopeful := rig.Tenants("careful", rig.Size(3, 200)), rig.Tenants("hopeful", rig.Size(2, 10))
	publish(p, careful, messages, hello)
	publish(p, hopeful, messages, func(m *rig.Message) { ask(m, lowEstimate, "Hello") })

	used := func() map[string]int {
		tokens := map[string]int{}
		for _, c := range v.answered(http.StatusOK) {
			tokens[c.Tenant] += c.tokens
		}
		return tokens
	}
	estimate := func(tenant string) int {
		if slices.Contains(hopeful, tenant) {
			return lowEstimate
		}
		return maxTokens
	}
	all := slices.Concat(careful, hopeful)
	rig.Await(t, "no budget to have room for another call", func() error {
		tokens := used()
		for _, tenant := range all {
			if tokens[tenant]+estimate(tenant) <= budget {
				return fmt.Errorf("%s has used %d", tenant, tokens[tenant])
			}
		}
		return nil
	})
	rig.Await(t, "every tenant to wait on its budget", func() error {
		listed := p.List(admin.TenantQuery{})
		others := slices.DeleteFunc(slices.Clone(listed), func(s admin.Tenant) bool { return s.WaitingOn == store.WaitingOnLimit })
		return rig.Want(len(listed) == len(all) && len(others) == 0, "of %d, these do not: %+v", len(listed), others)
	})
	p.Stop()

	tokens := used()
	within := func(tenants []string, most int) {
		var each []int
		for _, tenant := range tenants {
			each = append(each, tokens[tenant])
		}
		low, high := slices.Min(each), slices.Max(each)
		t.Logf("%d tenants that reserve %d tokens used from %d to %d, of %d", len(tenants), estimate(tenants[0]), low, high, budget)
		rig.Check(t, rig.Want(low >= budget*95/100 && high <= most, "that is not from 95%% to %d", most))
	}
	within(careful, budget)
	within(hopeful, budget+concurrency*(mostTokens-lowEstimate))
	totals, refused := p.Overview().Totals, len(v.answered(statusOverloaded))
	t.Logf("%d calls were completed, and %d got 529", totals.Delivered, refused)
	rig.Check(t, rig.Want(totals.Dead == 0 && refused > 0, "%d refusals left %d dead letters", refused, totals.Dead))
	v.wantCompletedOnce(t, int(totals.Delivered))
}
