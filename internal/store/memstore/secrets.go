package memstore

import (
	"context"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

func (s *Store) RewriteSecrets(ctx context.Context, change func(policy.Key, policy.Settings) policy.Settings) (n store.Rewritten, err error) {
	if err := s.lockToWrite(ctx); err != nil {
		return n, err
	}
	defer s.mu.Unlock()
	if err := s.requireFormat(store.SecondFormat); err != nil {
		return n, err
	}
	next := s.version + 1
	for key, r := range s.rules {
		c := input.Copies{Key: key, Whole: r.Settings, Redacted: [2][]byte{r.Redacted}}
		if changed, err := c.Rewrite(change); err != nil {
			return n, err
		} else if changed {
			r.Settings, r.Redacted, r.version = c.Whole, c.Redacted[0], next
			s.rules[key], s.version = r, next
			n.Rules++
		}
	}
	for i := range s.history {
		h := &s.history[i]
		c := input.Copies{Key: h.Key, Whole: h.beforeWhole, Redacted: [2][]byte{h.before, h.after}}
		if changed, err := c.Rewrite(change); err != nil {
			return n, err
		} else if changed {
			h.beforeWhole, h.before, h.after = c.Whole, c.Redacted[0], c.Redacted[1]
			n.Edits++
		}
	}
	return n, nil
}
