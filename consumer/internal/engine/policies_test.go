package engine

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// withLanes returns a session that does not run, and has those lanes.
func withLanes(names []string) *session {
	const shards = 16
	s := &session{buffer: fifo.NewBuffer(1 << 20), cfg: Config{
		Log: slog.New(slog.DiscardHandler), Info: store.WorkerInfo{TTL: 10 * time.Second}, Pool: store.Pool{Definition: store.Definition{Shards: shards}},
	}}
	s.now = when.Of(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
	s.setRules([]policy.Rule{limitRule(policy.Key{Kind: policy.Default}, 100)}, 1)
	for number := range shards {
		s.shards = append(s.shards, &shard{s: s, number: number, lanes: map[string]*lane{}, books: fifo.NewBooks(s.buffer)})
	}
	for _, name := range names {
		tenant, _ := message.SplitLane(name)
		s.shard(message.ShardOf(tenant, shards)).lane(name)
	}
	return s
}

func limitRule(key policy.Key, perSecond int) policy.Rule {
	return policy.Rule{Key: key, Settings: policy.Settings{Limit: &throttle.Limits{{Count: int64(perSecond), Period: time.Second}}}}
}

func TestEditsAndExpiriesReachEveryLaneThatTheyBearOn(t *testing.T) {
	s := withLanes([]string{"a1", "a2", "b1", message.LaneOf("a1", "x"), message.LaneOf("b1", "x"), message.LaneOf("b2", "y")})
	keys := []policy.Key{
		{Kind: policy.Default}, {Kind: policy.Plan, Name: "gold"}, {Kind: policy.Pattern, Name: "a*"}, {Kind: policy.Pattern, Name: "*1"},
		{Kind: policy.Tenant, Name: "a1"}, {Kind: policy.Tenant, Name: "b2"}, {Kind: policy.Cap},
		{Kind: policy.Pause}, {Kind: policy.Pause, Name: "b1"}, {Kind: policy.PausePattern, Name: "b*"},
	}
	dice := rand.New(rand.NewPCG(1, 2))
	for step := range 5000 {
		var edits []policy.Rule
		s.now = s.now.Add(time.Duration(dice.IntN(3)) * time.Second)
		for range dice.IntN(3) {
			rule := limitRule(keys[dice.IntN(len(keys))], 1+step)
			rule.Class, rule.Deleted = []string{"", "", "x", "*"}[dice.IntN(4)], dice.IntN(2) == 0
			if rule.Temporary = dice.IntN(2) == 0; rule.Temporary {
				rule.ExpiresAt = s.now.Add(time.Duration(dice.IntN(20)) * time.Second).Time()
			}
			if dice.IntN(4) == 0 {
				rule.Settings.Plan = new("gold")
			}
			edits = append(edits, rule)
		}
		s.setRules(edits, int64(step))
		for _, sh := range s.shards {
			for name, l := range sh.lanes {
				has := l.policy
				if !reflect.DeepEqual(l.caps(), s.caps.covering(l.class)) {
					t.Fatalf("after %+v, lane %q has the wrong caps", edits, name)
				}
				if l.setPolicy(); !reflect.DeepEqual(has, l.policy) {
					t.Fatalf("after %+v, lane %q has %+v; want %+v", edits, name, has, l.policy)
				}
			}
		}
	}
}

// BenchmarkRuleEdit is the loop's work for one edit among 100,000 lanes. The pattern matches ten of
// them, and the default changes the limit of all.
func BenchmarkRuleEdit(b *testing.B) {
	names := make([]string, 100_000)
	for i := range names {
		names[i] = fmt.Sprintf("tenant-%05d", i)
	}
	for _, key := range []policy.Key{
		{Kind: policy.Tenant, Name: names[0]}, {Kind: policy.Pattern, Name: "tenant-0000*"}, {Kind: policy.Default},
	} {
		b.Run(string(key.Kind), func(b *testing.B) {
			s := withLanes(names)
			for version := 2; b.Loop(); version++ {
				s.setRules([]policy.Rule{limitRule(key, version)}, int64(version))
			}
		})
	}
}
