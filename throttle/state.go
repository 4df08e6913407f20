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
//
// Version 2 has flags in place of messages, and after the burst the zone's length and bytes. After
// each limit it adds the window's ends and due, the meter's since, the number of its lows, and for
// each of those its time, units and fraction.
const (
	firstVersion, newestVersion = 1, 2
	logGridSteps                = 1024
)

const (
	flagMessages = 1 << iota
	flagDelivered
	flagMonthly
	allFlags = 1<<iota - 1
)

func (l Limit) flags() (flags int64) {
	if l.Messages {
		flags |= flagMessages
	}
	if l.Delivered {
		flags |= flagDelivered
	}
	if l.Monthly {
		flags |= flagMonthly
	}
	return flags
}

var errDamagedState = errors.New("the limiter state is damaged")

// MarshalBinary returns the limits and what was spent, in a versioned format. A sliding log is
// stored with its times rounded up to a grid of Period/1024, so once restored it may wait that
// much longer and never less. Storing it again loses nothing more.
//
// It uses the first version of the format that can hold the limits.
func (l *Limiter) MarshalBinary() ([]byte, error) {
	for i, limit := range l.limits {
		if limit.flags() > flagMessages || limit.Zone != "" || l.meters[i].window.ends != 0 {
			return l.marshal(newestVersion, false), nil
		}
	}
	return l.marshal(firstVersion, false), nil
}

// MarshalRefundable is MarshalBinary for a limiter that is to be given a Refund after it is
// restored. It always uses the newest version, and takes up to 4 KiB more for each bucket.
func (l *Limiter) MarshalRefundable() []byte { return l.marshal(newestVersion, true) }

func (l *Limiter) marshal(version int64, withLows bool) []byte {
	b := make([]byte, 0, 16+24*len(l.limits))
	b = appendInts(b, version, l.clock.Now, l.clock.Skew, min(l.recovered, 1), int64(len(l.limits)))
	for i, limit := range l.limits {
		b = appendInts(b, int64(limit.Algorithm), limit.flags(), limit.Count, int64(limit.Period), limit.Burst)
		if version > firstVersion {
			b = append(appendInts(b, int64(len(limit.Zone))), limit.Zone...)
		}
		m := l.meters[i]
		switch limit.Algorithm {
		case TokenBucket, LeakyBucket:
			b = appendInts(b, m.level.Units, m.level.Frac)
		case SlidingLog:
			b = appendLog(b, m.log, limit.grid(), l.clock.Now)
		default:
			b = appendInts(b, m.window.current, m.window.previous)
		}
		if version == firstVersion {
			continue
		}
		if !withLows && limit.Algorithm.isBucket() {
			m.since, m.lows = l.clock.Now, nil
		}
		b = appendInts(b, m.window.ends, m.window.due, m.since, int64(len(m.lows.all())))
		for _, k := range m.lows.all() {
			b = appendInts(b, k.until, k.level.Units, k.level.Frac)
		}
	}
	return b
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
	version := r.upTo(pace.Longest)
	if !r.damaged && (version < firstVersion || version > newestVersion) {
		return fmt.Errorf("the limiter state has version %d, and this program reads up to version %d", version, newestVersion)
	}
	var clock pace.Clock
	clock.Now = r.upTo(pace.MaxTime)
	clock.Skew = r.upTo(clock.Now)
	used := r.upTo(1) == 1
	restored := newLimiter(make(Limits, r.upTo(maxLimits)))
	restored.clock = clock
	for i := range restored.limits {
		limit := r.limit(version)
		if limit.validate() != nil {
			return errDamagedState
		}
		m := r.meter(limit, clock.Now)
		if version > firstVersion {
			r.history(&m, limit, clock.Now)
		} else if limit.Algorithm.isBucket() {
			m.since = clock.Now
		}
		restored.limits[i], restored.meters[i] = limit, m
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

func (r *stateReader) limit(version int64) Limit {
	l, known := Limit{Algorithm: Algorithm(r.upTo(int64(SlidingWindow)))}, int64(allFlags)
	if version == firstVersion {
		known = flagMessages
	}
	flags := r.upTo(known)
	l.Messages, l.Delivered, l.Monthly = flags&flagMessages != 0, flags&flagDelivered != 0, flags&flagMonthly != 0
	l.Count, l.Period, l.Burst = r.upTo(pace.Longest), time.Duration(r.upTo(pace.Longest)), r.upTo(pace.Longest)
	if version > firstVersion {
		n := r.upTo(pace.Longest)
		if n > int64(len(r.data)) {
			*r = stateReader{damaged: true}
			return l
		}
		l.Zone, r.data = string(r.data[:n]), r.data[n:]
	}
	return l
}

func (r *stateReader) level(l Limit) pace.Level {
	return pace.Level{Units: r.upTo(pace.MaxUnits), Frac: r.upTo(int64(l.Period) - 1)}
}

func (r *stateReader) history(m *meter, l Limit, now int64) {
	var latest int64
	if l.Algorithm == FixedWindow {
		latest = now + 2*int64(l.Recovery(1))
	}
	m.window.ends = r.upTo(latest)
	m.window.due = r.upTo(m.window.ends)
	m.since = r.upTo(now)
	for range r.upTo(maxLows) {
		m.addLow(l, low{until: r.upTo(now), level: r.level(l)})
	}
}

func (r *stateReader) meter(l Limit, now int64) meter {
	switch l.Algorithm {
	case TokenBucket, LeakyBucket:
		return meter{level: r.level(l)}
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
