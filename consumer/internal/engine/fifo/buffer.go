package fifo

// Overhead is about what a message in memory takes beyond its own bytes.
const Overhead = 640

// Part is one of the two parts of the buffer. Draining has its own, so that new messages
// cannot crowd out backlogs, nor the other way round.
type Part uint8

// The parts.
const (
	noPart Part = iota
	Open        // messages from the inbox
	Ahead       // messages read back from the delay log
	parts
)

// Buffer accounts for the message bytes in a worker's memory.
type Buffer struct {
	size, used [parts]int64
	// pinned counts against both parts.
	pinned int64
}

// NewBuffer divides size between the parts.
func NewBuffer(size int64) *Buffer {
	return &Buffer{size: [parts]int64{Open: size * 5 / 8, Ahead: size * 3 / 8}}
}

func (b *Buffer) Size(part Part) int64 { return b.size[part] }
func (b *Buffer) Used() int64          { return b.used[Open] + b.used[Ahead] + b.pinned }

// Pin counts memory that is in no queue, or gives it back if bytes is negative. It returns the sum.
func (b *Buffer) Pin(bytes int64) int64 {
	b.pinned += bytes
	return b.pinned
}

// Above reports whether more than that many quarters of a part are in use.
func (b *Buffer) Above(part Part, quarters int64) bool {
	return (b.used[part]+b.pinned)*4 > b.size[part]*quarters
}

func (b *Buffer) free(part Part) int64 { return b.size[part] - b.used[part] - b.pinned }

// Buffered is how much of a part the queue uses.
func (q *Queue) Buffered(part Part) int64 { return q.buffered[part] }

// Fits reports whether the queue may have one more message in a part. It may use a quarter of what
// is free, so however many queues grow, some is left; and its first message may be of any size.
func (q *Queue) Fits(part Part) bool {
	free := q.books.buffer.free(part)
	return free > 0 && q.share(part) <= free/4
}

// HalfFits reports whether the queue has used no more than half of what it may.
func (q *Queue) HalfFits(part Part) bool { return q.share(part) <= q.books.buffer.free(part)/8 }

// share leaves out the open messages in flight, which slots bound. If they hang, those behind
// them still have to pass through memory to be deferred.
func (q *Queue) share(part Part) int64 {
	if part == Open {
		return max(q.buffered[Open]-q.inFlight.Bytes-q.inFlight.Count*Overhead, 0)
	}
	return q.buffered[part]
}

func (q *Queue) reserve(it *Item, part Part) {
	it.part = part
	q.buffered[part] += it.entry.Size + Overhead
	q.books.buffer.used[part] += it.entry.Size + Overhead
}

// Unload lets go of an indexed item's message, or of the memory reserved for it.
func (q *Queue) Unload(it *Item) {
	if it.part != noPart {
		q.buffered[it.part] -= it.entry.Size + Overhead
		q.books.buffer.used[it.part] -= it.entry.Size + Overhead
	}
	it.part, it.msg = noPart, nil
}

// Close gives back the queue's memory. It must not be used again.
func (q *Queue) Close() {
	for part, bytes := range q.buffered {
		q.books.buffer.used[part] -= bytes
	}
}
