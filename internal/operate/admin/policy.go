package admin

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
)

// PolicyQuery names a tenant, which need not have had any message.
type PolicyQuery struct {
	Tenant string `query:"tenant" doc:"The default policy unless given."`
	Class  string `query:"class" doc:"The policy of this class of the tenant."`
}

// Policy is what applies to a tenant.
type Policy struct {
	Tenant     string    `json:"tenant"`
	Limit      string    `json:"limit" doc:"Empty while no rule gives one."`
	WorstCase  string    `json:"worst_case" doc:"The most that can pass, in plain words."`
	LimitFrom  *RuleName `json:"limit_from,omitempty"`
	LimitUntil time.Time `json:"limit_until,omitzero" doc:"Set if the limit comes from a temporary rule."`
	SharedCap  string    `json:"shared_cap" doc:"The limit of the whole pool's. Empty if there is none."`
	Caps       []CapRule `json:"caps,omitempty" doc:"The shared caps that cover it."`

	Class       string `json:"class,omitempty"`
	Priority    int    `json:"priority,omitempty" doc:"Of a class. The highest goes first."`
	TenantLimit string `json:"tenant_limit,omitempty" doc:"Of a class: the limit that it shares with its tenant's other classes."`

	Plan          string          `json:"plan"`
	Concurrency   int             `json:"concurrency"`
	Weight        int             `json:"weight"`
	Paused        bool            `json:"paused"`
	MaxBacklog    int64           `json:"max_backlog" doc:"0 keeps everything."`
	MaxAgeSeconds int64           `json:"max_age_seconds" doc:"0 keeps everything."`
	Overflow      policy.Overflow `json:"overflow"`
	Adaptive      bool            `json:"adaptive"`
	Shadow        bool            `json:"shadow"`
	URL           string          `json:"url" doc:"Without its credentials and query."`
	Secrets       int             `json:"secrets" doc:"How many signing secrets it has."`
	Headers       []string        `json:"headers" doc:"The names of its own request headers."`

	MaxAttempts       policy.Attempts `json:"max_attempts" doc:"-1 is unlimited, and 0 leaves it to the workers' WEIR_MAX_ATTEMPTS."`
	MaxBackoffSeconds int64           `json:"max_backoff_seconds" doc:"0 leaves it to Weir."`
	PauseAfterSeconds int64           `json:"pause_after_seconds" doc:"0 never pauses."`
	TTLSeconds        int64           `json:"ttl_seconds" doc:"0 keeps everything."`

	Timezone calendar.Zone  `json:"timezone" doc:"Empty while no rule sets one, which means UTC."`
	Hours    calendar.Hours `json:"hours" doc:"When sends may start, or always."`

	Version int64 `json:"version" doc:"That of the pool's rules, for an edit's if_version."`
}

func (s *Service) Policy(ctx context.Context, q PolicyQuery) (Policy, error) {
	if q.Tenant != "" {
		if err := checkTenant(q.Tenant); err != nil {
			return Policy{}, err
		}
	}
	if err := checkClass(q.Class); err != nil {
		return Policy{}, err
	}
	view, err := s.view(ctx)
	if err != nil {
		return Policy{}, err
	}
	var p Policy
	err = s.withRules(ctx, func(rules *policy.Set) error {
		p = policyOf(rules, q, view.Now)
		p.Version = s.version
		return nil
	})
	return p, err
}

// policyOf returns the default policy if no tenant is named.
func policyOf(rules *policy.Set, q PolicyQuery, now time.Time) Policy {
	from, tenant := rules, q.Tenant
	if tenant == "" {
		from = defaultsOf(rules)
	}
	p, tenantLimit := from.Resolve(tenant, now), ""
	if q.Class != "" {
		p, tenantLimit = from.ResolveClass(tenant, q.Class, now), limitText(p)
	}
	shown := Policy{
		Class: q.Class, Priority: p.Priority, TenantLimit: tenantLimit,
		Tenant: tenant, Limit: limitText(p), Plan: p.Plan, Concurrency: p.Concurrency, Weight: p.Weight,
		Paused: p.Paused, MaxBacklog: p.MaxBacklog, MaxAgeSeconds: int64(p.MaxAge / time.Second),
		Overflow: p.Overflow, Adaptive: p.Adaptive, Shadow: p.Shadow,
		URL: policy.RedactURL(p.URL), Secrets: len(p.Secrets), Headers: append([]string{}, slices.Sorted(maps.Keys(p.Headers))...),
		MaxAttempts: policy.Attempts(p.MaxAttempts), MaxBackoffSeconds: int64(p.MaxBackoff / time.Second),
		PauseAfterSeconds: int64(p.PauseAfter / time.Second), TTLSeconds: int64(p.TTL / time.Second),
		Timezone: p.Timezone, Hours: p.Hours.Hours(),
	}
	if p.MaxAttempts == policy.Unlimited {
		shown.MaxAttempts = policy.UnlimitedAttempts
	}
	if source, ok := rules.Get(p.LimitFrom); ok {
		shown.WorstCase, shown.LimitFrom, shown.LimitUntil = p.Limits.Describe(), new(nameOf(source.Key)), source.ExpiresAt.UTC()
	}
	if shared := rules.Cap(now); len(shared) > 0 {
		shown.SharedCap = shared.String()
	}
	for _, shared := range rules.Caps(now) {
		if shared.Covers(q.Class) {
			shown.Caps = append(shown.Caps, capRuleOf(shared))
		}
	}
	return shown
}

// defaultsOf returns the rules that apply to a tenant that no pattern matches.
func defaultsOf(rules *policy.Set) *policy.Set {
	var kept []policy.Rule
	keep := func(name RuleName) {
		for _, temporary := range []bool{false, true} {
			if r, ok := rules.Get(name.key(temporary)); ok {
				kept = append(kept, r)
			}
		}
		kept = append(kept, rules.ClassRules(name.Kind, name.Name)...)
	}
	keep(RuleName{Kind: policy.Environment})
	keep(RuleName{Kind: policy.Default})
	keep(RuleName{Kind: policy.Pause})
	for _, r := range kept {
		if plan := r.Settings.Plan; plan != nil {
			keep(RuleName{Kind: policy.Plan, Name: *plan})
		}
	}
	defaults := new(policy.Set)
	defaults.Apply(kept)
	return defaults
}

func hasLimit(p *policy.Policy) bool { return p.LimitFrom != policy.Key{} }

// limitText tells "unlimited" apart from no limit yet, which is empty.
func limitText(p *policy.Policy) string {
	if !hasLimit(p) {
		return ""
	}
	return p.Limits.String()
}
