package throttle

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/ring"
)

// sweepPerCall is above 1 so that eviction outpaces the one key that a call can add.
const sweepPerCall = 2

// Keyed enforces the same limits on each key separately, and is safe for concurrent use.
//
// It forgets a key once that key has fully recovered, which changes no answer. Each call checks a
// few keys, so there is no goroutine and nothing to close.
type Keyed[K comparable] struct {
	limits  Limits
	maxKeys int

	mu       sync.Mutex
	limiters map[K]*Limiter
	rota     ring.Queue[K] // every key of limiters, the longest unchecked first
	overflow *Limiter
}

// NewKeyed returns a limiter that remembers up to maxKeys keys. While it is full, all other keys
// share one allowance, so a flood of new keys neither exhausts memory nor resets a known key.
func NewKeyed[K comparable](limits Limits, maxKeys int) (*Keyed[K], error) {
	if maxKeys < 1 {
		return nil, errors.New("a keyed limiter needs room for at least one key")
	}
	overflow, err := New(slices.Clone(limits))
	if err != nil {
		return nil, err
	}
	return &Keyed[K]{limits: overflow.limits, maxKeys: maxKeys, limiters: map[K]*Limiter{}, overflow: overflow}, nil
}

// Take is Limiter.Take for key.
func (k *Keyed[K]) Take(now time.Time, key K, cost int64) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	l, isNew := k.find(now, key)
	wait := l.Take(now, cost)
	if isNew && wait == 0 {
		k.limiters[key] = l
		k.rota.Push(key)
	}
	return wait
}

// Wait is Limiter.Wait for key: it spends nothing, and remembers no new key. It reserves nothing
// either, so several goroutines may be told that the same unit fits.
func (k *Keyed[K]) Wait(now time.Time, key K, cost int64) time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	l, _ := k.find(now, key)
	return l.Wait(now, cost)
}

// find returns the limiter that judges key, and whether it has yet to be remembered.
func (k *Keyed[K]) find(now time.Time, key K) (l *Limiter, isNew bool) {
	k.sweep(now, key)
	if l, ok := k.limiters[key]; ok {
		return l, false
	}
	if len(k.limiters) == k.maxKeys {
		return k.overflow, false
	}
	return newLimiter(k.limits), true
}

// sweep checks the next few keys, and evicts those that have recovered, other than the one in use.
func (k *Keyed[K]) sweep(now time.Time, inUse K) {
	for range min(sweepPerCall, k.rota.Len()) {
		key := k.rota.Pop()
		if l, ok := k.limiters[key]; ok && (key == inUse || now.Before(l.RecoveredAt())) {
			k.rota.Push(key)
		} else {
			delete(k.limiters, key)
		}
	}
}
