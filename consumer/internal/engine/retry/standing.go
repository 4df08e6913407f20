package retry

// Trust rises by one with each message that is delivered at its first try.
const (
	fullTrust = 2
	// relapse is what it costs when refusals begin again. So an endpoint that takes one message and
	// refuses the next, as a tight rate limit does, loses trust.
	relapse = 2
	// noTrust is where it falls to when the endpoint takes a message that it had refused.
	noTrust = -16
)

// standing is what the latest answers of an endpoint, or of an account, are worth as evidence
// against a message. Calls are numbered as they begin.
type standing struct {
	begun int64
	// proved is the latest call that delivered; doubted, the latest of those that row counts.
	proved, doubted int64
	// row counts the messages that were refused at their first try, until a later call delivers.
	row, trust int
}

func (s *standing) begin() int64 {
	s.begun++
	return s.begun
}

// delivered takes a call's deliveries. acquitted says that one of them had been refused before.
func (s *standing) delivered(call int64, count int, acquitted bool) {
	if s.proved = max(s.proved, call); call > s.doubted {
		s.row = 0
	}
	if s.trust = min(s.trust+count, fullTrust); acquitted {
		s.trust = noTrust
	}
}

// refused takes a message's first refusal.
func (s *standing) refused(call int64) {
	if call < s.proved {
		return
	}
	if s.row == 0 {
		s.trust = max(s.trust-relapse, noTrust)
	}
	s.row, s.doubted = s.row+1, max(s.doubted, call)
}

// trusted reports whether a busy answer can mean a bad message. The first refusal of that very
// message has cost a relapse.
func (s *standing) trusted() bool { return s.trust > -relapse }

// fickle reports whether the endpoint seems to refuse good messages. A rate limit may push trust no lower:
// once it is not trusted, an old message's refusal stops the lane before a new one can cost a relapse.
func (s *standing) fickle() bool { return s.trust < -relapse }
