package api

import (
	"context"
	"net/http"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/weir/weir/internal/operate/admin"
)

// Prefix starts the path of every route.
const Prefix = "/api/v1"

// The largest request bodies: that of applyRules, and any other.
const (
	maxRulesBody = 32 << 20
	maxBody      = 64 << 10
)

// A read is a GET whose request travels in the query, and a write a POST whose request is the
// JSON body. Server and client share these values, so they cannot disagree. No name travels in a
// path, where routers and proxies would clean up the slashes and dots that a tenant's may hold.
type (
	read[In, Out any]  struct{ path, id, summary string }
	write[In, Out any] struct {
		path, id, summary string
		maxBody           int64
	}
	nothing struct{}
)

var (
	getSession  = read[nothing, Session]{"/session", "get-session", "Say what the caller may do"}
	getOverview = read[nothing, admin.Overview]{"/pool", "get-pool", "Show the pool: totals, lag, backlog, workers and shards"}
	getTraffic  = read[admin.TrafficQuery, []admin.Minute]{"/traffic", "get-traffic", "Get the counters of the pool or a tenant by minute"}
	getLag      = read[admin.LagQuery, []admin.LagSample]{"/lag", "get-lag", "Get the lag that this worker has seen"}
	getUsage    = read[admin.UsageQuery, []admin.Usage]{"/usage", "get-usage", "Add up each tenant's counters over a span"}

	getPolicy   = read[admin.PolicyQuery, admin.Policy]{"/policy", "get-policy", "Show what applies to a tenant, and where it comes from"}
	listRules   = read[admin.RuleQuery, []admin.Rule]{"/rules", "list-rules", "List limits and plans"}
	ruleHistory = read[admin.HistoryQuery, []admin.Edit]{"/rules/history", "list-rule-history", "List the latest changes of rules"}
	awaitRules  = read[admin.Await, admin.InForce]{"/rules/wait", "wait-for-rules", "Wait until every live worker has all edits so far"}
	setRule     = write[admin.SetRule, admin.RuleSet]{"/rules/set", "set-rule", "Change the given fields of a rule", maxBody}
	deleteRule  = write[admin.DeleteRule, []admin.Change]{"/rules/delete", "delete-rule", "Delete a rule", maxBody}
	applyRules  = write[admin.ApplyRules, admin.Applied]{"/rules/apply", "apply-rules", "Replace many rules in one transaction", maxRulesBody}
	undoEdit    = write[admin.Undo, admin.Undone]{"/rules/undo", "undo-edit", "Take back an edit of rules", maxBody}

	listTenants = read[admin.TenantQuery, admin.TenantPage]{"/tenants", "list-tenants", "List tenants"}
	getTenant   = read[admin.TenantName, admin.Tenant]{"/tenant", "get-tenant", "Show a tenant's backlog, ETA and counters"}
	peek        = read[admin.Peek, []admin.Message]{"/tenant/peek", "peek-tenant", "Show a tenant's first waiting messages"}
	pause       = write[admin.Target, admin.Pauses]{"/tenant/pause", "pause", "Pause a tenant or the pool", maxBody}
	resume      = write[admin.Target, admin.Pauses]{"/tenant/resume", "resume", "Resume a tenant or the pool", maxBody}
	purge       = write[admin.Purge, admin.Count]{"/tenant/purge", "purge-tenant", "Drop a tenant's waiting messages", maxBody}
	forget      = write[admin.Forget, admin.Forgotten]{"/tenant/forget", "forget-tenant", "Delete all that the pool has of a tenant", maxBody}
	skip        = write[admin.Skip, admin.Count]{"/tenant/skip", "skip-message", "Make a dead letter of a tenant's first refused message", maxBody}
	reset       = write[admin.Reset, admin.Count]{"/tenant/reset", "reset-tenant", "Give a tenant back what its limits have counted", maxBody}

	listDead   = read[admin.DeadQuery, admin.DeadPage]{"/dead-letters", "list-dead-letters", "List dead letters"}
	getDead    = read[admin.DeadID, admin.DeadLetter]{"/dead-letter", "get-dead-letter", "Show a dead letter with its message"}
	replayDead = write[admin.DeadSelection, admin.Count]{"/dead-letters/replay", "replay-dead-letters", "Queue dead letters for replay", maxBody}
	deleteDead = write[admin.DeadSelection, admin.Count]{"/dead-letters/delete", "delete-dead-letters", "Delete dead letters", maxBody}
)

func serveRoutes(api huma.API, op admin.Operator, pool string) {
	op = screened{op}
	getSession.serve(api, func(ctx context.Context, _ nothing) (Session, error) {
		return Session{Role: roleOf(ctx), Pool: pool}, nil
	})
	getOverview.serve(api, func(ctx context.Context, _ nothing) (admin.Overview, error) { return op.Overview(ctx) })
	getTraffic.serve(api, op.Traffic)
	getLag.serve(api, op.LagHistory)
	getUsage.serve(api, op.Usage)

	getPolicy.serve(api, op.Policy)
	listRules.serve(api, op.ListRules)
	ruleHistory.serve(api, op.RuleHistory)
	awaitRules.serve(api, op.AwaitRules)
	setRule.serve(api, op.SetRule)
	deleteRule.serve(api, op.DeleteRule)
	applyRules.serve(api, op.ApplyRules)
	undoEdit.serve(api, op.Undo)

	listTenants.serve(api, op.ListTenants)
	getTenant.serve(api, op.Tenant)
	peek.serve(api, op.Peek)
	pause.serve(api, op.Pause)
	resume.serve(api, op.Resume)
	purge.serve(api, op.Purge)
	forget.serve(api, op.Forget)
	skip.serve(api, op.Skip)
	reset.serve(api, op.Reset)

	listDead.serve(api, op.ListDeadLetters)
	getDead.serve(api, op.DeadLetter)
	replayDead.serve(api, op.ReplayDeadLetters)
	deleteDead.serve(api, op.DeleteDeadLetters)
}

// body is how huma marks the JSON part of a response, and rawBody a request that it leaves to decodeBody.
type (
	body[T any] struct{ Body T }
	rawBody     struct {
		RawBody []byte `contentType:"application/json"`
	}
)

func (r read[In, Out]) serve(api huma.API, do func(context.Context, In) (Out, error)) {
	op := huma.Operation{Method: http.MethodGet, Path: Prefix + r.path, OperationID: r.id, Summary: r.summary}
	huma.Register(api, op, func(ctx context.Context, in *In) (*body[Out], error) {
		return respond(do(ctx, *in))
	})
}

func (w write[In, Out]) serve(api huma.API, do func(context.Context, In) (Out, error)) {
	op := huma.Operation{
		Method: http.MethodPost, Path: Prefix + w.path, OperationID: w.id, Summary: w.summary,
		MaxBodyBytes: w.maxBody, BodyReadTimeout: time.Minute, SkipValidateBody: true,
	}
	schemas := api.OpenAPI().Components.Schemas
	schema := schemas.Schema(reflect.TypeFor[In](), true, "")
	huma.Register(api, op, func(ctx context.Context, raw *rawBody) (*body[Out], error) {
		in, err := decodeBody[In](schemas, schema, raw.RawBody)
		if err != nil {
			return nil, err
		}
		return respond(do(ctx, in))
	})
	api.OpenAPI().Paths[op.Path].Post.RequestBody.Content["application/json"].Schema = schema
}

func respond[Out any](out Out, err error) (*body[Out], error) {
	if err != nil {
		return nil, huma.NewError(statusOf(err), err.Error())
	}
	return &body[Out]{out}, nil
}
