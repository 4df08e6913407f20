package engine

// itemOverhead is about what a message in memory takes beyond its own bytes.
const itemOverhead = 640

// bufferPart is one of the two parts of the buffer. Draining has its own, so that new messages
// cannot crowd out backlogs, nor the other way round.
type bufferPart uint8

const (
	noPart bufferPart = iota
	openPart
	aheadPart
	bufferParts
)

// buffer accounts for the message bytes in a worker's memory.
type buffer struct {
	size, used [bufferParts]int64
	// dead is the size of the dead letters that wait for a commit.
	dead int64
}

func newBuffer(size int64) buffer {
	return buffer{size: [bufferParts]int64{openPart: size * 5 / 8, aheadPart: size * 3 / 8}}
}

func (b *buffer) total() int64 { return b.used[openPart] + b.used[aheadPart] + b.dead }

// above reports whether more than that many quarters of a part are in use.
func (b *buffer) above(part bufferPart, quarters int64) bool {
	return (b.used[part]+b.dead)*4 > b.size[part]*quarters
}

// fits reports whether a lane may have one more message in a part. It may use a quarter of what
// is free, so however many lanes grow, some is left; and its first message may be of any size.
func (b *buffer) fits(l *lane, part bufferPart) bool {
	free := b.size[part] - b.used[part] - b.dead
	return free > 0 && l.buffered[part] <= free/4
}

// halfFits reports whether a lane has used no more than half of what it may.
func (b *buffer) halfFits(l *lane, part bufferPart) bool {
	return l.buffered[part] <= (b.size[part]-b.used[part]-b.dead)/8
}

func (l *lane) reserve(it *item, part bufferPart) {
	it.part = part
	l.buffered[part] += it.size + itemOverhead
	l.s.buffer.used[part] += it.size + itemOverhead
}

// unload lets go of an item's message.
func (l *lane) unload(it *item) {
	if it.part != noPart {
		l.buffered[it.part] -= it.size + itemOverhead
		l.s.buffer.used[it.part] -= it.size + itemOverhead
	}
	it.part, it.msg = noPart, nil
}
