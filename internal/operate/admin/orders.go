package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// The bounds of an order.
const (
	DefaultPeek         = 10
	MaxPeek             = 100
	DefaultOrderTimeout = 10 * time.Second
	MaxOrderTimeout     = time.Minute

	answerPoll = 50 * time.Millisecond
)

// Peek asks for a tenant's first waiting messages.
type Peek struct {
	Tenant         string  `query:"tenant" required:"true"`
	Class          string  `query:"class" doc:"Only this class. Otherwise they come class by class."`
	Count          int     `query:"count" doc:"10 unless given, 100 at most."`
	TimeoutSeconds float64 `query:"timeout_seconds" doc:"How long to wait for the owner: 10 unless given, 60 at most."`
}

// Purge asks to drop all of a tenant's waiting messages.
type Purge struct {
	Tenant         string  `json:"tenant"`
	Class          string  `json:"class,omitempty" doc:"Only this class."`
	DryRun         bool    `json:"dry_run,omitempty" doc:"Only count them. If the owner does not answer, those in flight are counted too."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" doc:"How long to wait for the owner: 10 unless given, 60 at most."`
}

// Skip asks to make a dead letter of a tenant's first message that was refused.
type Skip struct {
	Tenant         string  `json:"tenant"`
	Class          string  `json:"class,omitempty" doc:"Only in this class. Otherwise one is skipped in each."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" doc:"How long to wait for the owner: 10 unless given, 60 at most."`
}

func (s *Service) Peek(ctx context.Context, req Peek) ([]Message, error) {
	if req.Count < 0 || req.Count > MaxPeek {
		return nil, Invalid.errorf("count %d is not between 1 and %d", req.Count, MaxPeek)
	}
	if req.Count == 0 {
		req.Count = DefaultPeek
	}
	if _, err := s.lane(ctx, req.Tenant, req.Class); err != nil {
		return nil, err
	}
	answer, err := s.ask(ctx, store.Order{Kind: store.Peek, Tenant: req.Tenant, Class: req.Class, Count: req.Count}, req.TimeoutSeconds)
	if err != nil {
		return nil, err
	}
	if len(answer.Messages) == 0 {
		return []Message{}, nil
	}
	messages, err := message.Unpack(answer.Messages)
	if err != nil {
		return nil, fmt.Errorf("decode the owner's answer: %w", err)
	}
	return s.withBlobs(ctx, messages)
}

// withBlobs fetches the messages that are passed by reference, and leaves out those of them
// that have been delivered since.
func (s *Service) withBlobs(ctx context.Context, messages []*message.Message) ([]Message, error) {
	whole := make([]Message, 0, len(messages))
	for _, m := range messages {
		if m.ByReference {
			blob, err := s.store.Blob(ctx, m.Origin.ID())
			if err != nil {
				return nil, fmt.Errorf("read large message: %w", err)
			}
			if blob == nil {
				continue
			}
			if m, err = message.Unmarshal(blob); err != nil {
				return nil, fmt.Errorf("decode large message: %w", err)
			}
		}
		whole = append(whole, newMessage(m))
	}
	return whole, nil
}

func (s *Service) Purge(ctx context.Context, req Purge) (Count, error) {
	t, err := s.lane(ctx, req.Tenant, req.Class)
	if err != nil {
		return Count{}, err
	}
	if req.DryRun {
		return s.countWaiting(ctx, req, t)
	}
	answer, err := s.ask(ctx, store.Order{Kind: store.Purge, Tenant: req.Tenant, Class: req.Class}, req.TimeoutSeconds)
	return Count{answer.Count}, err
}

// countWaiting asks the owner if some messages may be in flight, which a purge would leave. Without
// an owner that answers, it counts those too.
func (s *Service) countWaiting(ctx context.Context, req Purge, t Tenant) (Count, error) {
	if t.Held > 0 && t.WaitingOn != WaitingOnOwner {
		waiting, err := s.askNewer(ctx, store.Order{Kind: store.Count, Tenant: req.Tenant, Class: req.Class}, "count messages", req.TimeoutSeconds)
		if refusal, ok := errors.AsType[*Error](err); !ok || refusal.Cause != Unanswered && refusal.Cause != Conflict {
			return waiting, err
		}
	}
	return Count{t.Backlog + t.Held}, nil
}

func (s *Service) Skip(ctx context.Context, req Skip) (Count, error) {
	return s.askNewer(ctx, store.Order{Kind: store.Skip, Tenant: req.Tenant, Class: req.Class}, "skip a message", req.TimeoutSeconds)
}

func (s *Service) Reset(ctx context.Context, req Reset) (Count, error) {
	return s.askNewer(ctx, store.Order{Kind: store.Reset, Tenant: req.Tenant, Class: req.Class}, "reset a limit", req.TimeoutSeconds)
}

// askNewer is ask, for an order that the first release's workers cannot carry out.
func (s *Service) askNewer(ctx context.Context, order store.Order, what string, seconds float64) (Count, error) {
	t, err := s.lane(ctx, order.Tenant, order.Class)
	if err != nil {
		return Count{}, err
	}
	view, err := s.view(ctx)
	if err != nil {
		return Count{}, err
	}
	if t.Shard < len(view.Shards) {
		if owner, ok := liveWorker(view, view.Shards[t.Shard].Owner); ok && owner.Format < order.Format() {
			return Count{}, Conflict.errorf("the tenant's worker cannot %s: first upgrade or stop %s (%s)", what, owner.Name, owner.Version)
		}
	}
	if !understood(view, order.Kind) {
		return Count{}, Unanswered.errorf("no worker that can %s is running", what)
	}
	answer, err := s.ask(ctx, order, seconds)
	return Count{answer.Count}, err
}

// wake has the tenant's owner try its endpoint again at once. Nobody waits for the answer.
func (s *Service) wake(ctx context.Context, tenant, class string) error {
	view, err := s.view(ctx)
	if err != nil || !understood(view, store.Wake) {
		return err
	}
	if _, err := s.store.PlaceOrder(ctx, store.Order{Kind: store.Wake, Tenant: tenant, Class: class}); err != nil {
		return fmt.Errorf("the pause has ended, but a backoff may go on: %w", err)
	}
	return nil
}

// understood reports whether the pool has workers that know the kind, or can have no others.
// Otherwise its database may not take such an order yet.
func understood(view store.View, kind store.OrderKind) bool {
	return view.Format >= kind.Format() || slices.ContainsFunc(view.Workers, func(w store.WorkerRow) bool { return w.Format >= kind.Format() })
}

// ask places an order and waits for its answer. It always withdraws the order, so that a purge
// that the operator saw fail does not strike when a worker starts hours later.
func (s *Service) ask(ctx context.Context, order store.Order, seconds float64) (store.Answer, error) {
	timeout, err := timeoutOf(seconds)
	if err != nil {
		return store.Answer{}, err
	}
	id, err := s.store.PlaceOrder(ctx, order)
	if err != nil {
		return store.Answer{}, fmt.Errorf("place order: %w", err)
	}
	answer, err := s.awaitAnswer(ctx, id, timeout)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	// An answered order that stays is harmless, and is pruned later.
	if withdrawErr := s.store.WithdrawOrder(ctx, id); withdrawErr != nil && err != nil {
		return answer, fmt.Errorf("the %s got no answer and could not be withdrawn, so it may still happen: %w", order.Kind, withdrawErr)
	}
	if errors.Is(err, store.ErrNotFound) {
		return answer, Unanswered.errorf("no worker answered within %s, so the %s was withdrawn; `weir pool` shows whether the tenant's shard has an owner", timeout, order.Kind)
	}
	return answer, err
}

func timeoutOf(seconds float64) (time.Duration, error) {
	if !(seconds >= 0 && seconds <= MaxOrderTimeout.Seconds()) {
		return 0, Invalid.errorf("the time-out must be between 0 and %s", MaxOrderTimeout)
	}
	return cmp.Or(time.Duration(seconds*float64(time.Second)), DefaultOrderTimeout), nil
}

// awaitAnswer returns store.ErrNotFound if the time runs out.
func (s *Service) awaitAnswer(ctx context.Context, id int64, timeout time.Duration) (store.Answer, error) {
	deadline := time.Now().Add(timeout)
	for {
		select {
		case <-ctx.Done():
			return store.Answer{}, ctx.Err()
		case <-time.After(answerPoll):
		}
		answer, err := s.store.Answer(ctx, id)
		if !errors.Is(err, store.ErrNotFound) || time.Now().After(deadline) {
			return answer, err
		}
	}
}
