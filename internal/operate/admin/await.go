package admin

import (
	"context"
	"strings"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/wait"
)

// Await asks to wait until the workers have caught up with the rules.
type Await struct {
	TimeoutSeconds float64 `query:"timeout_seconds" doc:"10 unless given, 60 at most."`
}

// InForce is the outcome of AwaitRules. A worker that is not live sends nothing until it has caught up too.
type InForce struct {
	Version int64 `json:"version"`
	Workers int   `json:"workers" doc:"How many are live."`
}

func (s *Service) AwaitRules(ctx context.Context, req Await) (InForce, error) {
	timeout, err := timeoutOf(req.TimeoutSeconds)
	if err != nil {
		return InForce{}, err
	}
	view, err := s.view(ctx)
	for version, deadline := view.Version, time.Now().Add(timeout); err == nil; view, err = s.view(ctx) {
		if older := view.OlderThan(store.SecondFormat); len(older) > 0 {
			return InForce{}, Conflict.errorf("worker %s (%s) does not say which rules it has: upgrade it", older[0].Name, older[0].Version)
		}
		live, behind := behindOn(view, version)
		switch {
		case len(behind) == 0:
			return InForce{Version: version, Workers: live}, nil
		case time.Now().After(deadline):
			return InForce{}, Unanswered.errorf("after %s, these workers still lack the latest rules: %s", timeout, strings.Join(behind, ", "))
		case !wait.For(ctx, answerPoll):
			return InForce{}, ctx.Err()
		}
	}
	return InForce{}, err
}

func behindOn(view store.View, version int64) (live int, behind []string) {
	for _, w := range view.Workers {
		if !w.Live(view.Now) {
			continue
		}
		if live++; w.Status.RulesVersion < version {
			behind = append(behind, w.Name)
		}
	}
	return live, behind
}
