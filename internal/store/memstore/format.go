package memstore

import (
	"slices"

	"github.com/weir/weir/internal/store"
)

// As returns the same pool for a build that knows other formats.
func (s *Store) As(formats store.Formats) *Store {
	return &Store{database: s.database, formats: formats}
}

// checkBuild refuses a build that is older than the pool.
func (s *Store) checkBuild() error { return s.formats.CheckPool(s.format) }

// olderThan returns the sessions that cannot read the format.
func (s *Store) olderThan(format int) []*session {
	return slices.DeleteFunc(slices.Clone(s.sessions), func(w *session) bool { return w.Format >= format })
}

// requireFormat raises the format for an edit. A lapsed session may be a frozen worker's. Live
// workers decide when that ends; if there are none, it ends here.
func (s *Store) requireFormat(format int) error {
	older := s.olderThan(format)
	if len(older) > 0 && s.running() {
		infos := make([]store.WorkerInfo, len(older))
		for i, w := range older {
			infos[i] = w.WorkerInfo
		}
		return s.formats.OlderWorkers(format, infos)
	}
	for _, w := range older {
		s.end(w.ID)
	}
	s.format = max(s.format, format)
	return nil
}
