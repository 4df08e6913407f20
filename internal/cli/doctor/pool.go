package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/internal/version"
)

func inspectStore(ctx context.Context, s *settings.Settings, mistakes settings.Mistakes, r finding.Report) {
	db, err := postgres.Open(string(s.DatabaseURL), s.Pool)
	if r.Failed("connection", err, "correct WEIR_DATABASE_URL") {
		return
	}
	defer db.Close()
	switch db.Inspect(ctx, r) {
	case postgres.SchemaMissing:
		inspectDefault(s, nil, r)
	case postgres.SchemaPresent:
		if rules, _, err := db.Rules(ctx, 0); !r.Failed("default limit", err, finding.TryAgain) {
			inspectSecrets(s, rules, r)
			inspectDefault(s, rules, r)
		}
		stored, err := db.Pool(ctx)
		if errors.Is(err, store.ErrNotFound) {
			r.OK("pool", "%s is not there yet; the first worker defines it", s.Pool)
		} else if !r.Failed("pool", err, finding.TryAgain) {
			inspectDefinition(s, mistakes, stored.Definition, r)
			if view, err := db.View(ctx); !r.Failed("workers", err, finding.TryAgain) {
				if !r.Failed("format", store.Known().CheckPool(view.Format), "run the newest Weir that has used this pool") {
					r.OK("format", "%d", view.Format)
				}
				inspectWorkers(view, r)
			}
		}
	}
}

func inspectDefault(s *settings.Settings, stored []policy.Rule, r finding.Report) {
	const check = "default limit"
	var rules policy.Set
	rules.Apply(append(stored, policy.Rule{Key: policy.Key{Kind: policy.Environment}, Settings: s.Default}))
	rule, _ := rules.Get(policy.Key{Kind: policy.Default})
	switch own, kept := s.Default.Limit, rule.Settings.Limit; {
	case !rules.HasDefaultLimit():
		r.Fail(check, "there is none", "set WEIR_DEFAULT_LIMIT, such as 100/s or unlimited, or run `weir limit set --default`")
	case own != nil && kept != nil && own.String() != kept.String():
		r.Warn(check, fmt.Sprintf("the stored %s wins over WEIR_DEFAULT_LIMIT (%s)", kept, own), "make them equal, or unset the variable")
	case kept != nil:
		r.OK(check, "%s, stored", kept)
	case own != nil:
		r.OK(check, "%s, from WEIR_DEFAULT_LIMIT", own)
	default:
		r.OK(check, "from the default's plan")
	}
}

// inspectSecrets says nothing of a pool that has no secret.
func inspectSecrets(s *settings.Settings, rules []policy.Rule, r finding.Report) {
	const check = "secrets"
	keys, plain, all := s.SecretsKeys(), 0, 0
	for _, rule := range rules {
		for _, value := range rule.Settings.SecretValues() {
			if all++; len(keys) == 0 || seal.KeyOf(value) != keys.IDs()[0] {
				plain++
			}
		}
	}
	switch {
	case all == 0 || r.Failed(check, keys.OpenAll(slices.Clone(rules), time.Now()), "correct WEIR_SECRETS_KEY"):
	case len(keys) == 0:
		r.Warn(check, "Postgres holds them unencrypted", "set WEIR_SECRETS_KEY, and run `weir pool encrypt`")
	case plain > 0:
		r.Warn(check, fmt.Sprintf("%d of %d are not encrypted with the first key", plain, all), "run `weir pool encrypt`")
	default:
		r.OK(check, "all are encrypted with the first key")
	}
}

func inspectDefinition(s *settings.Settings, mistakes settings.Mistakes, stored store.Definition, r finding.Report) {
	wrong := wrongAmong(mistakes, "WEIR_SOURCE", "WEIR_NATS_STREAM", "WEIR_KAFKA_GROUP", "WEIR_TENANT_FROM",
		"WEIR_DELAY_SUBJECT", "WEIR_DELAY_TOPIC", "WEIR_SHARDS")
	switch differences := s.Differences(stored); {
	case len(wrong) > 0:
		r.Warn("pool", "not compared with the environment", "correct "+strings.Join(wrong, ", "))
	case len(differences) > 0:
		r.Fail("pool", strings.Join(differences, "; "),
			"use the pool's values or another WEIR_POOL; or let the pool drain, stop it, and run `weir pool set --from-env`")
	default:
		r.OK("pool", "%s matches the environment", s.Pool)
	}
}

func inspectWorkers(view store.View, r finding.Report) {
	live := slices.DeleteFunc(view.Workers, func(w store.WorkerRow) bool { return !w.Live(view.Now) })
	if len(live) == 0 {
		r.Warn("workers", "none is live, so nothing is delivered", "start one with `weir run`")
		return
	}
	r.OK("workers", "%d live", len(live))
	for _, w := range live {
		for _, problem := range w.Status.Problems {
			r.Fail("workers", w.Name+": "+problem, "see that worker's log; it recovers once the cause is gone")
		}
		if w.Version != version.String() {
			r.Warn("workers", fmt.Sprintf("%s runs %s, and this is %s", w.Name, w.Version, version.String()), "run one version everywhere")
		}
	}
}
