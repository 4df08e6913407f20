// Package checker judges what reached a sink against what was published: the limit, its use, concurrency, loss,
// order and duplicates. It does no I/O and shares no code with the limiters, so a mistake there cannot excuse itself here.
//
// Each judgement is a method of History that returns nil or an error listing its findings, in O(n log n) time.
package checker

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Ref names a message. An ID need only be unique within its tenant.
type Ref struct{ Tenant, ID string }

func (r Ref) String() string { return fmt.Sprintf("message %q of tenant %q", r.ID, r.Tenant) }

// Message is one message that the source acknowledged.
type Message struct {
	Tenant    string
	Class     string // order is promised within a class only
	Partition int    // order is promised within a source partition only
	ID        string
	Cost      int64  // 0 means 1
	OrderKey  string // for PerKey; empty means that its order is free
}

// Request is one attempt that reached the sink.
type Request struct {
	At       time.Time
	Tenant   string
	ID       string
	Key      string // the idempotency key
	Accepted bool
	// Took is how long it was in flight.
	Took time.Duration
	// Free says that no limit counts it: no byte of it was written, or the sink skipped it.
	Free bool
	// Cost takes the place of its message's, if it is Settled.
	Cost    int64
	Settled bool
}

// History is everything that was seen of a run.
type History struct {
	Published []Message // in source order within each partition
	Requests  []Request // in any order; those of the same instant in order of arrival
	Dead      []Ref     // the dead letters
	Dropped   int       // how many messages the pool counted as dropped on an operator's order
}

func (m Message) ref() Ref { return Ref{m.Tenant, m.ID} }
func (r Request) ref() Ref { return Ref{r.Tenant, r.ID} }

// byTime returns the requests in order of arrival. The result may be h.Requests itself.
func (h History) byTime() []Request {
	earlier := func(a, b Request) int { return a.At.Compare(b.At) }
	if slices.IsSortedFunc(h.Requests, earlier) {
		return h.Requests
	}
	sorted := slices.Clone(h.Requests)
	slices.SortStableFunc(sorted, earlier)
	return sorted
}

// messages returns the published messages by name.
func (h History) messages() map[Ref]*Message {
	messages := make(map[Ref]*Message, len(h.Published))
	for i := range h.Published {
		messages[h.Published[i].ref()] = &h.Published[i]
	}
	return messages
}

// shown is how many findings an error spells out.
const shown = 10

// findings collects what one judgement found.
type findings struct {
	lines []string
	total int
}

func (f *findings) addf(format string, args ...any) {
	if f.total++; f.total <= shown {
		f.lines = append(f.lines, fmt.Sprintf(format, args...))
	}
}

func (f *findings) err(judgement string) error {
	if f.total == 0 {
		return nil
	}
	text := strings.Join(f.lines, "\n  ")
	if f.total > shown {
		text += fmt.Sprintf("\n  and %d more", f.total-shown)
	}
	return fmt.Errorf("%s:\n  %s", judgement, text)
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }
