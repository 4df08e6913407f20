// Package health keeps the reasons why a worker cannot do its job.
package health

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// repeatEvery is how often a lasting problem is logged again.
const repeatEvery = 30 * time.Second

// Board is safe for concurrent use.
type Board struct {
	log      *slog.Logger
	mu       sync.Mutex
	problems map[string]problem
}

type problem struct {
	text     string
	loggedAt time.Time
	// expires is zero for a problem that lasts until it is cleared.
	expires time.Time
}

// New returns a board with no problems, which logs each as it comes and goes.
func New(log *slog.Logger) *Board {
	return &Board{log: log, problems: make(map[string]problem)}
}

// Report sets the problem of one part of the worker, or clears it if err is nil.
func (b *Board) Report(part string, err error) { b.report(part, err, time.Time{}) }

// ReportFor is Report for a problem that ends by itself unless it is reported again within that time.
func (b *Board) ReportFor(part string, err error, lasts time.Duration) {
	b.report(part, err, time.Now().Add(lasts))
}

func (b *Board) report(part string, err error, expires time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	p, known := b.problems[part]
	if err == nil {
		if known {
			b.clear(part)
		}
		return
	}
	p.text, p.expires = err.Error(), expires
	if time.Since(p.loggedAt) >= repeatEvery {
		p.loggedAt = time.Now()
		b.log.Error("not ready", "part", part, "error", p.text)
	}
	b.problems[part] = p
}

func (b *Board) clear(part string) {
	delete(b.problems, part)
	b.log.Info("recovered", "part", part)
}

// Note sets an expected reason for not being ready, such as starting, without logging it.
func (b *Board) Note(part, text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.problems[part] = problem{text: text}
}

// Forget silently clears the parts whose names start with prefix, when their job has ended.
func (b *Board) Forget(prefix string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.problems, func(part string, _ problem) bool { return strings.HasPrefix(part, prefix) })
}

// Problems returns one line for each problem, sorted. A ready worker has none.
func (b *Board) Problems() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var lines []string
	for part, p := range b.problems {
		if !p.expires.IsZero() && time.Now().After(p.expires) {
			b.clear(part)
			continue
		}
		lines = append(lines, part+": "+p.text)
	}
	slices.Sort(lines)
	return lines
}
