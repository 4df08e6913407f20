package settings

import (
	"log/slog"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"
)

// renewal is a part of the settings that came from files, and is made again when they change. What
// cannot be read, or does not pass the checks, leaves the last good value in force: a certificate
// and its key are seldom replaced at the same instant.
type renewal[T any] struct {
	variables *Variables
	read      func(*reader) T
	log       *atomic.Pointer[slog.Logger]

	mu    sync.Mutex
	files map[string]string
	value T
}

// renewable calls read. The renewal is nil if read used no file.
func renewable[T any](r *reader, read func(*reader) T) (T, *renewal[T]) {
	before := len(r.used)
	value := read(r)
	if len(r.used) == before {
		return value, nil
	}
	n := &renewal[T]{variables: r.Variables, read: read, log: r.log, files: map[string]string{}, value: value}
	for _, path := range r.used[before:] {
		n.files[path] = r.files[path]
	}
	return value, n
}

// following is renewable for a value that is always asked for through a function.
func following[T any](r *reader, read func(*reader) T) func() T {
	first, n := renewable(r, read)
	return func() T { return n.current(first) }
}

// current reads the files. Without any, it returns fixed.
func (n *renewal[T]) current(fixed T) T {
	if n == nil {
		return fixed
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	changed := false
	for path, known := range n.files {
		// A pipe has nothing more to give, and opening it would block.
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			if content, err := readFile(path); err == nil && content != known && strings.TrimSpace(content) != "" {
				n.files[path], changed = content, true
			}
		}
	}
	if changed {
		r := reader{Variables: n.variables, files: maps.Clone(n.files), log: n.log}
		if value := n.read(&r); r.mistakes != nil {
			n.log.Load().Warn("a file has changed and cannot be used, so its last good value stays", "error", r.mistakes.Error())
		} else {
			n.value = value
			n.log.Load().Info("read a renewed secret or certificate")
		}
	}
	return n.value
}

// Current returns n with the secrets and certificates that are on disk now.
func (n NATS) Current() NATS { return n.renewal.current(n) }

// Current returns s with the secrets and certificates that are on disk now.
func (s Sink) Current() Sink { return s.renewal.current(s) }

// CurrentDatabaseURL returns DatabaseURL as it is on disk now.
func (s *Settings) CurrentDatabaseURL() Secret { return s.database.current(s.DatabaseURL) }

// CurrentTokens returns Tokens as they are on disk now.
func (s *Settings) CurrentTokens() Tokens { return s.tokens.current(s.Tokens) }

// LogRenewals says where to report changed files.
func (s *Settings) LogRenewals(log *slog.Logger) { s.log.Store(log) }
