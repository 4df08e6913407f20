package trim

import "slices"

// minStep is the fewest bytes between two marks of a Span.
const minStep = 16 << 10

// Span estimates the bytes that lie between offsets of a shard's delay log. Offsets alone do not
// tell, since a record may hold one message or many.
type Span struct {
	// marks rise in both fields. Between two, all records are taken to be of one size.
	marks []mark
}

// mark says how many bytes lie before an offset, counted from anywhere.
type mark struct{ offset, bytes int64 }

// Add notes that the records from first up to end have that many bytes. Those that failed appends
// left before them are taken to be as large.
func (s *Span) Add(first, end, bytes int64) {
	if n := len(s.marks); n == 0 || s.marks[n-1].offset > first { // or the log was recreated
		s.marks = []mark{{offset: first}}
	}
	n := len(s.marks)
	last := s.marks[n-1]
	next := mark{end, last.bytes + bytes + (first-last.offset)*(bytes/(end-first))}
	if n > 1 && last.bytes-s.marks[n-2].bytes < max(minStep, (last.bytes-s.marks[0].bytes)/128) {
		s.marks = s.marks[:n-1]
	}
	s.marks = append(s.marks, next)
}

// Keep forgets what lies before floor, and returns the bytes from there on. What an earlier owner
// appended is taken to be the least that it can be: one message of that size in each record, and
// enough for the span to hold the live bytes.
func (s *Span) Keep(floor, end, messageSize, live int64) int64 {
	if len(s.marks) == 0 {
		s.marks = []mark{{offset: end}}
	}
	if first, last := s.marks[0], s.marks[len(s.marks)-1]; floor < first.offset {
		inherited := max((first.offset-floor)*messageSize, live-(last.bytes-first.bytes), 1)
		s.marks = slices.Insert(s.marks, 0, mark{floor, first.bytes - inherited})
	}
	for len(s.marks) > 1 && s.marks[1].offset <= floor {
		s.marks = s.marks[1:]
	}
	if len(s.marks) > 1 {
		from, to := s.marks[0], s.marks[1]
		s.marks[0] = mark{floor, from.bytes + part(to.bytes-from.bytes, floor-from.offset, to.offset-from.offset)}
	}
	return s.marks[len(s.marks)-1].bytes - s.marks[0].bytes
}

// After returns the offset that lies so many bytes after the floor that Keep was given, or just beyond.
func (s *Span) After(bytes int64) int64 {
	bytes += s.marks[0].bytes
	for i, to := range s.marks[1:] {
		if from := s.marks[i]; to.bytes > bytes {
			return from.offset + 1 + part(to.offset-from.offset, bytes-from.bytes, to.bytes-from.bytes)
		}
	}
	return s.marks[len(s.marks)-1].offset
}

func part(whole, some, of int64) int64 { return int64(float64(whole) * float64(some) / float64(of)) }
