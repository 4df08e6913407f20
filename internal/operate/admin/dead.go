package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// MaxIDs is how many dead letters one request may name.
const MaxIDs = 1000

const previewBytes = 100

// DeadFilter selects the dead letters that match all of its fields that are set.
type DeadFilter struct {
	IDs    []int64   `json:"ids,omitempty" query:"ids"`
	Tenant string    `json:"tenant,omitempty" query:"tenant"`
	Class  string    `json:"class,omitempty" query:"class"`
	Reason string    `json:"reason,omitempty" query:"reason" doc:"Text that the reason contains, in any case."`
	Since  time.Time `json:"since,omitzero" query:"since" doc:"Dead at or after this time."`
	Until  time.Time `json:"until,omitzero" query:"until" doc:"Dead before this time."`
}

// DeadQuery asks for a page of dead letters.
type DeadQuery struct {
	DeadFilter
	Replaying bool `query:"replaying" doc:"Only those queued for replay."`
	Preview   bool `query:"preview" doc:"Give the start of each body, for at most 100."`
	Page
}

// DeadSelection names the dead letters to act on.
type DeadSelection struct {
	DeadFilter
	All bool `json:"all,omitempty" doc:"Needed to act on every dead letter."`
}

// DeadID names one dead letter.
type DeadID struct {
	ID int64 `query:"id" required:"true"`
}

// DeadLetter is a message that will not be delivered unless it is replayed.
type DeadLetter struct {
	ID        int64     `json:"id"`
	Tenant    string    `json:"tenant"`
	Class     string    `json:"class,omitempty"`
	At        time.Time `json:"at"`
	Reason    string    `json:"reason"`
	Attempts  int       `json:"attempts"`
	Replaying bool      `json:"replaying"`
	Preview   *Data     `json:"preview,omitempty" doc:"The start of the body, if asked for."`
	Message   *Message  `json:"message,omitempty" doc:"Absent in lists."`
}

// DeadPage is part of a list of dead letters, newest first.
type DeadPage struct {
	DeadLetters []DeadLetter `json:"dead_letters"`
	Total       int64        `json:"total" doc:"How many match."`
}

func (s *Service) ListDeadLetters(ctx context.Context, q DeadQuery) (DeadPage, error) {
	filter, err := q.DeadFilter.forStore()
	if err != nil {
		return DeadPage{}, err
	}
	filter.Replaying = q.Replaying
	page, err := q.Page.forStore()
	if err != nil {
		return DeadPage{}, err
	}
	if q.Preview && page.Limit > DefaultLimit {
		return DeadPage{}, Invalid.errorf("a list with previews holds at most %d", DefaultLimit)
	}
	rows, total, err := s.store.DeadLetters(ctx, filter, page)
	if err != nil {
		return DeadPage{}, fmt.Errorf("list dead letters: %w", err)
	}
	letters := mapped(rows, newDeadLetter)
	for i := 0; q.Preview && i < len(letters); i++ {
		if letters[i].Preview, err = s.preview(ctx, letters[i].ID); err != nil {
			return DeadPage{}, err
		}
	}
	return DeadPage{DeadLetters: letters, Total: total}, nil
}

// preview returns nil for a dead letter that has gone meanwhile, or cannot be decoded.
func (s *Service) preview(ctx context.Context, id int64) (*Data, error) {
	row, err := s.store.DeadLetter(ctx, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("read dead letter: %w", err)
	}
	var start []byte
	if m, err := message.Unmarshal(row.Message); err == nil {
		if start = m.Body[:min(len(m.Body), previewBytes)]; len(start) > 0 && utf8.Valid(m.Body) {
			start = bytes.ToValidUTF8(start, nil) // the cut may have split a character
		}
	}
	return newData(start), nil
}

func (s *Service) DeadLetter(ctx context.Context, id DeadID) (DeadLetter, error) {
	row, err := s.store.DeadLetter(ctx, id.ID)
	if errors.Is(err, store.ErrNotFound) {
		return DeadLetter{}, NotFound.errorf("there is no dead letter %d", id.ID)
	}
	if err != nil {
		return DeadLetter{}, fmt.Errorf("read dead letter: %w", err)
	}
	m, err := message.Unmarshal(row.Message)
	if err != nil {
		return DeadLetter{}, fmt.Errorf("decode dead letter %d: %w", id.ID, err)
	}
	letter := newDeadLetter(row)
	letter.Message = new(newMessage(m))
	return letter, nil
}

func (s *Service) ReplayDeadLetters(ctx context.Context, sel DeadSelection) (Count, error) {
	return s.actOnDead(ctx, sel, "replay", s.store.ReplayDeadLetters)
}

func (s *Service) DeleteDeadLetters(ctx context.Context, sel DeadSelection) (Count, error) {
	return s.actOnDead(ctx, sel, "delete", s.store.DeleteDeadLetters)
}

func (s *Service) actOnDead(ctx context.Context, sel DeadSelection, verb string,
	act func(context.Context, store.DeadFilter) (int64, error),
) (Count, error) {
	switch {
	case sel.isZero() && !sel.All:
		return Count{}, Invalid.errorf("say which dead letters to %s: by ID, tenant, class, reason or time, or all of them (--all)", verb)
	case !sel.isZero() && sel.All:
		return Count{}, Invalid.errorf("give either a filter or all, not both")
	}
	filter, err := sel.forStore()
	if err != nil {
		return Count{}, err
	}
	if err := s.checkDeadExist(ctx, filter); err != nil {
		return Count{}, err
	}
	n, err := act(ctx, filter)
	if err != nil {
		return Count{}, fmt.Errorf("%s dead letters: %w", verb, err)
	}
	return Count{n}, nil
}

// checkDeadExist keeps a mistyped ID from passing as a success.
func (s *Service) checkDeadExist(ctx context.Context, f store.DeadFilter) error {
	if len(f.IDs) == 0 {
		return nil
	}
	rows, _, err := s.store.DeadLetters(ctx, store.DeadFilter{IDs: f.IDs}, store.Page{Limit: len(f.IDs)})
	if err != nil {
		return fmt.Errorf("list dead letters: %w", err)
	}
	found := make(map[int64]bool, len(rows))
	for _, row := range rows {
		found[row.ID] = true
	}
	for _, id := range f.IDs {
		if !found[id] {
			return NotFound.errorf("there is no dead letter %d; nothing was changed", id)
		}
	}
	return nil
}

func (f DeadFilter) isZero() bool {
	return len(f.IDs) == 0 && f.Tenant == "" && f.Class == "" && f.Reason == "" && f.Since.IsZero() && f.Until.IsZero()
}

func (f DeadFilter) forStore() (store.DeadFilter, error) {
	if len(f.IDs) > MaxIDs {
		return store.DeadFilter{}, Invalid.errorf("%d IDs are more than %d: use a filter", len(f.IDs), MaxIDs)
	}
	if len(f.IDs) == 0 {
		f.IDs = nil // to a store, an empty list matches nothing
	}
	err := errors.Join(checkSearch("tenant", f.Tenant), checkClass(f.Class), checkSearch("reason", f.Reason), checkSpan(f.Since, f.Until))
	return store.DeadFilter{IDs: f.IDs, Tenant: f.Tenant, Class: f.Class, Reason: f.Reason, From: f.Since, To: f.Until}, err
}

func checkSpan(since, until time.Time) error {
	if !until.IsZero() && !since.Before(until) {
		return Invalid.errorf("since (%s) is not before until (%s)", since.UTC().Format(time.RFC3339), until.UTC().Format(time.RFC3339))
	}
	return nil
}

func newDeadLetter(d store.DeadLetter) DeadLetter {
	return DeadLetter{
		ID: d.ID, Tenant: asText(d.Tenant), Class: asText(d.Class), At: d.At.UTC(), Reason: asText(d.Reason),
		Attempts: d.Attempts, Replaying: d.Replaying,
	}
}
