package when

import "time"

// meanOf is about how many of the latest durations a Mean follows.
const meanOf = 64

// Mean is a moving average of durations. It is zero until one is added.
type Mean struct {
	value time.Duration
	count uint8
}

func (m *Mean) Add(d time.Duration) {
	m.count = min(m.count+1, meanOf)
	m.value += (d - m.value) / time.Duration(m.count)
}

func (m *Mean) Value() time.Duration { return m.value }
