package throttle

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/pace"
)

// The stored state is a sequence of unsigned varints:
//
//	version, time, skew, used (0 or 1), number of limits
//	then per limit: algorithm, messages (0 or 1), count, period, burst, and
//	  for a bucket: units, fraction
//	  for a window: current, previous
//	  for a log:    per entry its units and the grid steps to its expiry from the one before
//	                (for the first, from the time); then 0
const (
	stateVersion = 1
	logGridSteps = 1024
)

var errDamagedState = errors.New("the limiter state is damaged")

// MarshalBinary returns the limits and what was spent, in a versioned format. A sliding log is
// stored with its times rounded up to a grid of Period/1024, so once restored it may wait that
// much longer and never less. Storing it again loses nothing more.
func (l *Limiter) MarshalBinary() ([]byte, error) {
	b := make([]byte, 0, 16+24*len(l.limits))
	b = appendInts(b, stateVersion, l.clock.Now, l.clock.Skew, min(l.recovered, 1), int64(len(l.limits)))
	for i, limit := range l.limits {
		var messages int64
		if limit.Messages {
			messages = 1
		}
		b = appendInts(b, int64(limit.Algorithm), messages, limit.Count, int64(limit.Period), limit.Burst)
		switch m := l.meters[i]; limit.Algorithm {
		case TokenBucket, LeakyBucket:
			b = appendInts(b, m.level.Units, m.level.Frac)
		case SlidingLog:
			b = appendLog(b, m.log, limit.grid(), l.clock.Now)
		default:
			b = appendInts(b, m.window.current, m.window.previous)
		}
	}
	return b, nil
}

func (l Limit) grid() int64 { return int64(l.Period) / logGridSteps }

func appendInts(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = binary.AppendUvarint(b, uint64(v))
	}
	return b
}

func appendLog(b []byte, log *spendLog, grid, now int64) []byte {
	previous := now / grid
	for i := 0; i < log.len(); {
		point := pace.MulDivUp(log.entries.At(i).expires, 1, grid)
		next := log.firstAfter(point * grid)
		b = appendInts(b, min(log.unitsFrom(i)-log.unitsFrom(next), maxLogCount), point-previous)
		i, previous = next, point
	}
	return appendInts(b, 0)
}

// UnmarshalBinary replaces the limiter, limits included, with what MarshalBinary stored.
// On error it leaves the limiter as it was.
func (l *Limiter) UnmarshalBinary(data []byte) error {
	r := stateReader{data: data}
	if version := r.upTo(pace.Longest); !r.damaged && version != stateVersion {
		return fmt.Errorf("the limiter state has version %d, and this program reads version %d", version, stateVersion)
	}
	var clock pace.Clock
	clock.Now = r.upTo(pace.MaxTime)
	clock.Skew = r.upTo(clock.Now)
	used := r.upTo(1) == 1
	restored := newLimiter(make(Limits, r.upTo(maxLimits)))
	restored.clock = clock
	for i := range restored.limits {
		limit := r.limit()
		if limit.validate() != nil {
			return errDamagedState
		}
		restored.limits[i], restored.meters[i] = limit, r.meter(limit, clock.Now)
	}
	if r.damaged || len(r.data) > 0 {
		return errDamagedState
	}
	restored.resetRecovery()
	if !used {
		if restored.recovered > clock.Now {
			return errDamagedState
		}
		restored.recovered = 0
	}
	*l = *restored
	return nil
}

// stateReader reads varints. After the first bad one it reads zeros.
type stateReader struct {
	data    []byte
	damaged bool
}

func (r *stateReader) upTo(most int64) int64 {
	v, n := binary.Uvarint(r.data)
	if n <= 0 || v > uint64(most) {
		*r = stateReader{damaged: true}
		return 0
	}
	r.data = r.data[n:]
	return int64(v)
}

func (r *stateReader) limit() Limit {
	return Limit{
		Algorithm: Algorithm(r.upTo(int64(SlidingWindow))),
		Messages:  r.upTo(1) == 1,
		Count:     r.upTo(pace.Longest),
		Period:    time.Duration(r.upTo(pace.Longest)),
		Burst:     r.upTo(pace.Longest),
	}
}

func (r *stateReader) meter(l Limit, now int64) meter {
	switch l.Algorithm {
	case TokenBucket, LeakyBucket:
		return meter{level: pace.Level{Units: r.upTo(pace.MaxUnits), Frac: r.upTo(int64(l.Period) - 1)}}
	case FixedWindow:
		return meter{window: window{current: r.upTo(pace.MaxUnits), previous: r.upTo(0)}}
	case SlidingWindow:
		return meter{window: window{current: r.upTo(pace.MaxUnits), previous: r.upTo(pace.MaxUnits)}}
	}
	return meter{log: r.log(l, now)}
}

// log reads entries that each lie on a later grid point, within a period of now: about 1024 at most.
func (r *stateReader) log(l Limit, now int64) *spendLog {
	grid := l.grid()
	point, last := now/grid, pace.MulDivUp(now+int64(l.Period), 1, grid)
	log := new(spendLog)
	for units := r.upTo(maxLogCount); units > 0; units = r.upTo(maxLogCount) {
		steps := r.upTo(last - point)
		if steps == 0 {
			*r = stateReader{damaged: true}
		}
		point += steps
		log.add(point*grid, units)
	}
	return log
}
