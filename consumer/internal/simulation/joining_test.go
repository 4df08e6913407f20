package simulation

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"
)

func TestAWorkerThatCannotFinishJoiningLeavesNoSession(t *testing.T) {
	t.Parallel()
	var refused atomic.Bool
	refused.Store(true)
	story(t, "10/s", func(p *pool) {
		p.startWorker()
		time.Sleep(5500 * time.Millisecond)
		view, err := p.store.View(t.Context())
		p.must(err)
		want(p, "sessions", len(view.Workers), 0)

		refused.Store(false)
		p.send("acme", 1)
		time.Sleep(3 * time.Second)
		p.wantDelivered("acme", 1, 1)
	}, func(s *setup) {
		s.engine.Joined = func(context.Context) error {
			if refused.Load() {
				return errors.New("permission denied")
			}
			return nil
		}
	})
}
