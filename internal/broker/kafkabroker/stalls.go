package kafkabroker

import (
	"fmt"
	"sync"
	"time"
)

// stallAfter is how long reading may fail before Check says so.
const stallAfter = 5 * time.Second

// stalls holds what keeps failing while reading carries on for the other partitions' sake.
type stalls struct {
	mu     sync.Mutex
	byTask map[string]stall
}

type stall struct {
	since time.Time
	err   error
}

// note records the latest outcome of a task.
func (s *stalls) note(task string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		delete(s.byTask, task)
		return
	}
	if s.byTask == nil {
		s.byTask = map[string]stall{}
	}
	since := time.Now()
	if earlier, ok := s.byTask[task]; ok {
		since = earlier.since
	}
	s.byTask[task] = stall{since, err}
}

func (s *stalls) report() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for task, st := range s.byTask {
		if time.Since(st.since) > stallAfter {
			return diagnose(fmt.Errorf("%s has failed for %s: %w", task, time.Since(st.since).Round(time.Second), st.err))
		}
	}
	return nil
}
