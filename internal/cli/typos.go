package cli

import (
	"slices"
	"strings"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
)

// A rule may come before its tenant or its pool, so an unknown name gets a note and no error.
// The change is stored by then: a look-up that fails only loses the note.

// noteUnknown says if no worker has run in the pool, or else if the tenant, unless empty, has had no message.
func (c *call) noteUnknown(tenant string) {
	if tenant != "" {
		t, err := c.op.Tenant(c.ctx, admin.TenantName{Tenant: tenant})
		if err != nil || t.Received+t.Backlog+t.Held > 0 {
			return
		}
	}
	pool, err := c.op.Overview(c.ctx)
	switch {
	case err != nil:
	case pool.Definition == nil && c.settings.DatabaseURL != "": // through the API, the pool is the worker's
		c.note("note: no worker has run in pool %q yet; if one should have, check WEIR_POOL", c.settings.Pool)
	case tenant != "":
		c.note("note: tenant %q has had no message yet; `weir tenant list` shows those that have", tenant)
	}
}

// noteUnmatched says if no tenant so far matches the pattern.
func (c *call) noteUnmatched(pattern string) {
	longest := slices.MaxFunc(strings.Split(pattern, "*"), func(a, b string) int { return len(a) - len(b) })
	page, err := c.op.ListTenants(c.ctx, admin.TenantQuery{Search: longest, Page: admin.Page{Limit: admin.DefaultLimit}})
	matches := func(t admin.Tenant) bool { return policy.Matches(pattern, t.Tenant) }
	if err == nil && page.Total == int64(len(page.Tenants)) && !slices.ContainsFunc(page.Tenants, matches) {
		c.note("note: no tenant that has had a message matches %q; `weir tenant list` shows those that have", pattern)
	}
}

// noteRuleName points out a name that may not be what the operator meant.
func (c *call) noteRuleName(name admin.RuleName) {
	if name.Kind != policy.Tenant {
		c.noteUnknown("")
		return
	}
	if strings.EqualFold(name.Name, "default") || strings.Trim(name.Name, "*") == "" {
		c.note("note: this rule is for one tenant named %q; --default names the default for all", name.Name)
	}
	c.noteUnknown(name.Name)
}
