package checker

// MeanInFlight returns how many of all requests were in flight on average, between the scope's two times.
func (h History) MeanInFlight(s Scope) (mean float64) {
	span := s.To.Sub(s.From)
	for _, r := range h.Requests {
		start := r.At.Sub(s.From)
		mean += float64(max(min(start+r.Took, span)-max(start, 0), 0)) / float64(span)
	}
	return mean
}
