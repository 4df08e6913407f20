package api

import (
	"context"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

var _ admin.Operator = (*Client)(nil)

// Session returns the role that the client's token gives.
func (c *Client) Session(ctx context.Context) (Session, error) {
	return getSession.call(ctx, c, nothing{})
}

func (c *Client) Overview(ctx context.Context) (admin.Overview, error) {
	o, err := getOverview.call(ctx, c, nothing{})
	// A worker of the first release names no formats.
	o.Format = max(o.Format, store.FirstFormat)
	for i := range o.Workers {
		o.Workers[i].Format = max(o.Workers[i].Format, store.FirstFormat)
	}
	if err == nil && o.Verdict.Level == "" { // nor does it give a verdict
		o.Verdict = o.VerdictOnWorkers()
	}
	return o, err
}

func (c *Client) Traffic(ctx context.Context, req admin.TrafficQuery) ([]admin.Minute, error) {
	return getTraffic.call(ctx, c, req)
}

func (c *Client) LagHistory(ctx context.Context, req admin.LagQuery) ([]admin.LagSample, error) {
	return getLag.call(ctx, c, req)
}

func (c *Client) Usage(ctx context.Context, req admin.UsageQuery) ([]admin.Usage, error) {
	return getUsage.call(ctx, c, req)
}

func (c *Client) Policy(ctx context.Context, req admin.PolicyQuery) (admin.Policy, error) {
	return getPolicy.call(ctx, c, req)
}

func (c *Client) ListRules(ctx context.Context, req admin.RuleQuery) ([]admin.Rule, error) {
	return listRules.call(ctx, c, req)
}

func (c *Client) RuleHistory(ctx context.Context, req admin.HistoryQuery) ([]admin.Edit, error) {
	return ruleHistory.call(ctx, c, req)
}

func (c *Client) AwaitRules(ctx context.Context, req admin.Await) (admin.InForce, error) {
	return awaitRules.call(ctx, c, req)
}

func (c *Client) SetRule(ctx context.Context, req admin.SetRule) (admin.RuleSet, error) {
	return setRule.call(ctx, c, req)
}

func (c *Client) DeleteRule(ctx context.Context, req admin.DeleteRule) ([]admin.Change, error) {
	return deleteRule.call(ctx, c, req)
}

func (c *Client) ApplyRules(ctx context.Context, req admin.ApplyRules) (admin.Applied, error) {
	return applyRules.call(ctx, c, req)
}

func (c *Client) Undo(ctx context.Context, req admin.Undo) (admin.Undone, error) {
	return undoEdit.call(ctx, c, req)
}

func (c *Client) ListTenants(ctx context.Context, req admin.TenantQuery) (admin.TenantPage, error) {
	return listTenants.call(ctx, c, req)
}

func (c *Client) Tenant(ctx context.Context, req admin.TenantName) (admin.Tenant, error) {
	return getTenant.call(ctx, c, req)
}

func (c *Client) Peek(ctx context.Context, req admin.Peek) ([]admin.Message, error) {
	return peek.call(ctx, c, req)
}

func (c *Client) Pause(ctx context.Context, req admin.Target) (admin.Pauses, error) {
	return pause.call(ctx, c, req)
}

func (c *Client) Resume(ctx context.Context, req admin.Target) (admin.Pauses, error) {
	return resume.call(ctx, c, req)
}

func (c *Client) Forget(ctx context.Context, req admin.Forget) (admin.Forgotten, error) {
	return forget.call(ctx, c, req)
}

func (c *Client) Purge(ctx context.Context, req admin.Purge) (admin.Count, error) {
	return purge.call(ctx, c, req)
}

func (c *Client) Skip(ctx context.Context, req admin.Skip) (admin.Count, error) {
	return skip.call(ctx, c, req)
}

func (c *Client) Reset(ctx context.Context, req admin.Reset) (admin.Count, error) {
	return reset.call(ctx, c, req)
}

func (c *Client) ListDeadLetters(ctx context.Context, req admin.DeadQuery) (admin.DeadPage, error) {
	return listDead.call(ctx, c, req)
}

func (c *Client) DeadLetter(ctx context.Context, req admin.DeadID) (admin.DeadLetter, error) {
	return getDead.call(ctx, c, req)
}

func (c *Client) ReplayDeadLetters(ctx context.Context, req admin.DeadSelection) (admin.Count, error) {
	return replayDead.call(ctx, c, req)
}

func (c *Client) DeleteDeadLetters(ctx context.Context, req admin.DeadSelection) (admin.Count, error) {
	return deleteDead.call(ctx, c, req)
}
