package quota

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
)

// A cap's concurrency is a number of permits. A worker needs one for each call in flight, and uses
// it again and again until the ledger asks for it back.

const (
	holdersFormat = 1
	// permitLife is how long after a worker asked it may start calls on the answer.
	permitLife = 3 * time.Second
	// A worker that has not asked for this long is dealt no permits.
	permitAskLifetime = recheckEvery + askLifetime
	// permitSlice is how long a worker keeps a permit that cannot be divided, while others wait for it.
	permitSlice = time.Second
)

// permits is one worker's side.
type permits struct {
	// limit is the whole pool's; 0 is none.
	limit int
	// Up to allowed may be in use, by calls that start before until.
	allowed int
	until   time.Time
	// used counts calls in flight and reservations. peak is the most that it has been, or was asked
	// to be, since the last report; short, that it could not be.
	used, peak int
	short      bool
	// held says that the ledger may have some down for this worker.
	held bool
}

// PermitReport is the part of a Report that is about calls in flight.
type PermitReport struct {
	// Limit is the cap's concurrency. The rest is zero if that is.
	Limit int
	// Keeps is how many the worker may go on using if no answer comes. It could use Needs now, and would like Wants.
	Keeps, Needs, Wants int
	// Timeout bounds a call.
	Timeout time.Duration
}

// free reports whether that many more may be used.
func (p *permits) free(now time.Time, n int) bool {
	return p.limit == 0 || p.used+n <= p.allowed && now.Before(p.until)
}

// ask is free, and has the next report ask for them.
func (p *permits) ask(now time.Time, n int) bool {
	free := p.free(now, n)
	p.peak, p.short = max(p.peak, p.used+n), p.short || !free
	return free
}

func (p *permits) use(n int) {
	p.used += n
	p.peak = max(p.peak, p.used)
}

func (p *permits) idle() bool { return p.limit == 0 || p.peak == 0 && !p.held }

// report gives back what has not been needed since the last.
func (p *permits) report(waiting int, timeout time.Duration) (r PermitReport) {
	if p.limit > 0 {
		r = PermitReport{Limit: p.limit, Needs: p.peak, Timeout: timeout}
		if p.short {
			r.Needs = 2*p.peak + waiting
		}
		r.Wants = 2 * r.Needs
		p.allowed = min(p.allowed, r.Wants)
		r.Keeps, p.held = max(p.allowed, p.used), true
	}
	p.peak, p.short = p.used, false
	return r
}

func (p *permits) grant(askedAt time.Time, r PermitReport, allowed int) {
	if r.Limit > 0 && p.limit > 0 {
		p.allowed, p.until, p.held = allowed, askedAt.Add(permitLife), r.Keeps+allowed > 0
	}
}

// holders is the pool's side: what they hold never adds up to more than limit, unless that was lowered.
type holders struct {
	version int64
	limit   int
	all     []*holder
}

// holder is a worker. Its times are in Unix nanoseconds.
type holder struct {
	worker                     store.WorkerID
	held, needs, wants, weight int
	askedAt                    int64
	// lapsesAt is when all its calls have ended or timed out, if it is not heard from again. The end
	// of its session is not enough: the worker may be cut off, and the sink at work, long after that.
	lapsesAt int64
	// oddAt is when it was last given a permit that could not be divided.
	oddAt int64
}

// exchange returns how many permits the worker may use from now on.
func (h *holders) exchange(now time.Time, worker store.WorkerID, r Report) (allowed int) {
	if r.Version >= h.version {
		h.version, h.limit = r.Version, r.Permits.Limit
	}
	at := now.UnixNano()
	h.all = slices.DeleteFunc(h.all, func(w *holder) bool { return w.worker != worker && w.lapsesAt <= at })
	i := slices.IndexFunc(h.all, func(w *holder) bool { return w.worker == worker })
	if i < 0 {
		i, h.all = len(h.all), append(h.all, &holder{worker: worker})
	}
	own := h.all[i]
	own.held, own.needs, own.wants, own.weight = r.Permits.Keeps, r.Permits.Needs, r.Permits.Wants, max(int(r.Weight), 1)
	own.askedAt, own.lapsesAt = at, max(own.lapsesAt, now.Add(permitLife+askLifetime+r.Permits.Timeout).UnixNano())

	free := h.limit
	for _, w := range h.all {
		if w != own {
			free -= w.held
		}
	}
	part, odd := h.divide(at, own)
	allowed = max(min(part, free), 0)
	if odd && allowed == part && !own.inSlice(at) {
		own.oddAt = at
	}
	if own.held = max(own.held, allowed); own.held+own.wants == 0 {
		h.all = slices.Delete(h.all, i, i+1)
	}
	return allowed
}

func (w *holder) inSlice(at int64) bool { return time.Duration(at-w.oddAt) < permitSlice }

// divide returns own's part: first of what the workers need, and then of what they want.
// odd says that its part of the first has a permit that others need as well.
func (h *holders) divide(at int64, own *holder) (part int, odd bool) {
	left := h.limit
	var asking []*holder
	for _, w := range h.all {
		if time.Duration(at-w.askedAt) < permitAskLifetime {
			asking = append(asking, w)
		} else {
			left -= w.held
		}
	}
	// Odd permits stay where they are for a slice, and then go to whoever has gone without for longest.
	slices.SortStableFunc(asking, func(a, b *holder) int {
		if a.inSlice(at) != b.inSlice(at) {
			return cmp.Compare(b.oddAt, a.oddAt)
		}
		return cmp.Compare(a.oddAt, b.oddAt)
	})
	parts, me := make([]int, len(asking)), slices.Index(asking, own)
	left = byWeight(asking, parts, left, func(w *holder) int { return w.needs })
	for i, w := range asking {
		if left > 0 && parts[i] < w.needs {
			parts[i], left, odd = parts[i]+1, left-1, odd || i == me
		}
	}
	byWeight(asking, parts, left, func(w *holder) int { return w.wants })
	return parts[me], odd
}

// byWeight raises parts towards each holder's most. It returns what is left, which is less than one for each that is still below.
func byWeight(holders []*holder, parts []int, left int, most func(*holder) int) int {
	for left > 0 {
		weights, whole := 0, left
		for i, w := range holders {
			if parts[i] < most(w) {
				weights += w.weight
			}
		}
		filled := false
		for i, w := range holders {
			if room := most(w) - parts[i]; room > 0 && whole*w.weight/weights >= room {
				parts[i], left, filled = parts[i]+room, left-room, true
			}
		}
		if filled {
			continue
		}
		for i, w := range holders {
			if parts[i] < most(w) {
				more := whole * w.weight / weights
				parts[i], left = parts[i]+more, left-more
			}
		}
		break
	}
	return left
}

// lapsesAt is when the holders can be forgotten.
func (h *holders) lapsesAt() (at int64) {
	for _, w := range h.all {
		at = max(at, w.lapsesAt)
	}
	return at
}

func openHolders(stored []byte) (*holders, error) {
	h := new(holders)
	if len(stored) == 0 {
		return h, nil
	}
	in := codec.Open(stored, holdersFormat)
	count := func(least int) int { return int(min(max(in.Int(), int64(least)), math.MaxInt32)) }
	h.version, h.limit = in.Int(), count(0)
	for range in.Count() {
		h.all = append(h.all, &holder{
			worker: store.WorkerID(in.Int()), held: count(0), needs: count(0), wants: count(0), weight: count(1),
			askedAt: in.Int(), lapsesAt: in.Int(), oddAt: in.Int(),
		})
	}
	return h, in.Close()
}

func (h *holders) marshal() []byte {
	out := codec.Writer{holdersFormat}
	out.Int(h.version)
	out.Int(int64(h.limit))
	out.Count(len(h.all))
	for _, w := range h.all {
		for _, n := range []int64{int64(w.worker), int64(w.held), int64(w.needs), int64(w.wants), int64(w.weight), w.askedAt, w.lapsesAt, w.oddAt} {
			out.Int(n)
		}
	}
	return out
}
