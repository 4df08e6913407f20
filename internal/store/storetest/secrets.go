package storetest

import (
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

func rewriteSecrets(f *fixture) {
	ctx := f.Context()
	kept, gone, public := tenantRule("kept", 1), tenantRule("gone", 1), tenantRule("public", 1)
	kept.Settings.Secrets, gone.Settings.URL = []string{"one"}, new("https://u:p@example.test")
	kept.Class = "otp"
	f.edit(kept, gone, public)
	losing := deletion(gone)
	losing.LosesSecrets = true
	f.edit(losing)
	before, history := f.view().Version, got(f.s.History(ctx, "", 10)).must(f)
	same(f, *history[0].Before.URL, "https://REDACTED@example.test")

	byName := func(key policy.Key, s policy.Settings) policy.Settings {
		return s.MapSecrets(func(string, string) string { return policy.SealedPrefix + key.Name + key.Class })
	}
	got(f.s.RewriteSecrets(ctx, byName)).is(f, store.Rewritten{Rules: 1, Edits: 1})
	kept.Settings = byName(kept.Key, kept.Settings)
	after := f.wantRules(before, kept)
	same(f, f.view().Format, store.SecondFormat)
	same(f, *got(f.s.Undoable(ctx, before)).must(f)[0].BeforeWhole, byName(gone.Key, gone.Settings))
	got(f.s.History(ctx, "", 10)).is(f, history)

	got(f.s.RewriteSecrets(ctx, byName)).is(f, store.Rewritten{})
	same(f, f.wantRules(after), after)
}

func pruneHistory(f *fixture) {
	f.edit(tenantRule("a", 1), tenantRule("b", 1))
	time.Sleep(time.Millisecond)
	for _, step := range []struct {
		keep time.Duration
		left int
	}{{0, 2}, {time.Hour, 2}, {time.Microsecond, 0}} {
		f.ok(f.s.Prune(f.Context(), store.Retention{History: step.keep}))
		same(f, len(got(f.s.History(f.Context(), "", 10)).must(f)), step.left)
	}
	f.wantRules(0, tenantRule("a", 1), tenantRule("b", 1))
}
