package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
	"github.com/weir/weir/internal/store"
)

// WithKeys has the service encrypt the secrets that it stores. Call it before any other method.
// The service's copy of the rules stays encrypted, so most edits need no key.
func (s *Service) WithKeys(keys func() seal.Keys) *Service {
	if keys != nil {
		s.keys = keys
	}
	return s
}

// sealer prepares the secrets of one edit for the store. It never lets a worker meet what it cannot decrypt.
type sealer struct {
	own seal.Keys
	// common are those of own that every worker has, so a new key is used only once it has reached them all.
	common  seal.Keys
	workers []store.WorkerRow
}

func (s *Service) sealerFor(view store.View) sealer {
	z := sealer{own: s.keys()}
	for _, w := range view.Workers {
		// Until its first commit, a worker has said nothing of itself.
		if w.Live(view.Now) && !w.Status.Clock.IsZero() {
			z.workers = append(z.workers, w)
		}
	}
	z.common = z.own.Only(func(id string) bool { return z.checkHeld(id) == nil })
	return z
}

func (z sealer) checkHeld(id string) error {
	for _, w := range z.workers {
		if !slices.Contains(w.Status.Keys, id) {
			return Conflict.errorf("worker %s lacks the key of these secrets: first give every worker the same WEIR_SECRETS_KEY", w.Name)
		}
	}
	return nil
}

// seal encrypts the edits in place, or says why they cannot be stored.
func (z sealer) seal(rules *policy.Set, edits []policy.Rule) error {
	addsPlain := false
	for i := range edits {
		r := &edits[i]
		old, _ := rules.Get(r.Key)
		stored := old.Settings.SecretValues()
		r.Settings = z.common.Seal(r.Key, r.Settings)
		for _, value := range r.Settings.SecretValues() {
			if !policy.IsSealed(value) {
				addsPlain = addsPlain || !slices.Contains(stored, value)
			} else if err := z.checkHeld(seal.KeyOf(value)); err != nil {
				return err
			}
		}
	}
	switch {
	case !addsPlain:
		return nil
	case len(z.own) > 0:
		return z.checkHeld(z.own.IDs()[0])
	case slices.ContainsFunc(z.workers, func(w store.WorkerRow) bool { return len(w.Status.Keys) > 0 }),
		slices.ContainsFunc(rules.Rules(), func(r policy.Rule) bool { return r.Settings.Sealed() }):
		return Conflict.errorf("this pool encrypts its secrets: set WEIR_SECRETS_KEY as its workers have it, or go through their API")
	}
	return nil
}

// Encrypted is the outcome of Encrypt.
type Encrypted struct {
	Rules int `json:"rules"`
	Edits int `json:"edits"`
	// Unreadable counts the edits whose former secrets no key decrypts, so that they cannot be undone.
	Unreadable int `json:"unreadable"`
}

// Encrypt moves every stored secret to the first key, after which no other is needed.
func (s *Service) Encrypt(ctx context.Context) (Encrypted, error) {
	view, err := s.view(ctx)
	if err != nil {
		return Encrypted{}, err
	}
	z := s.sealerFor(view)
	if len(z.own) == 0 {
		return Encrypted{}, Invalid.errorf("set WEIR_SECRETS_KEY, here and for the workers; `openssl rand -base64 32` makes a key")
	}
	if err := z.checkHeld(z.own.IDs()[0]); err != nil {
		return Encrypted{}, err
	}
	err = s.withRules(ctx, func(rules *policy.Set) error { return z.own.OpenAll(rules.Rules(), view.Now) })
	if err != nil {
		return Encrypted{}, err
	}
	var result Encrypted
	n, err := s.store.RewriteSecrets(ctx, func(key policy.Key, stored policy.Settings) policy.Settings {
		if !key.Temporary && z.own.Open(key, stored).Sealed() {
			result.Unreadable++
		}
		return z.own.Seal(key, stored)
	})
	if errors.Is(err, store.ErrOlderWorkers) {
		return Encrypted{}, Conflict.errorf("%v", err)
	} else if err != nil {
		return Encrypted{}, fmt.Errorf("keep the old keys, and try again: %w", err)
	}
	result.Rules, result.Edits = n.Rules, n.Edits
	return result, nil
}
