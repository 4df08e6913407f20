package engine

import (
	"iter"
	"math/bits"

	"github.com/weir/weir/internal/message/codec"
)

// maxBits is far more than the messages in an inbox record or a run. It stops corrupt state
// from asking for a huge set.
const maxBits = 1 << 20

// bitset is a set of indexes into an inbox record or a run. The zero value is empty.
type bitset struct {
	words []uint64
	len   int
}

func (b *bitset) has(i int) bool { return i/64 < len(b.words) && b.words[i/64]&(1<<(i%64)) != 0 }

func (b *bitset) add(i int) {
	for i/64 >= len(b.words) {
		b.words = append(b.words, 0)
	}
	if !b.has(i) {
		b.words[i/64] |= 1 << (i % 64)
		b.len++
	}
}

func (b *bitset) remove(i int) {
	if b.has(i) {
		b.words[i/64] &^= 1 << (i % 64)
		b.len--
	}
}

// all yields the indexes in order. The one just yielded may be removed.
func (b *bitset) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for n, word := range b.words {
			for ; word != 0; word &= word - 1 {
				if !yield(n*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// write stores the set as ranges, each a length and the gap before it, and then a 0.
func (b *bitset) write(w *codec.Writer) {
	written, start, end := 0, 0, 0
	flush := func() {
		if end > start {
			w.Count(end - start)
			w.Count(start - written)
			written = end
		}
	}
	for i := range b.all() {
		if i != end {
			flush()
			start = i
		}
		end = i + 1
	}
	flush()
	w.Count(0)
}

func readBitset(r *codec.Reader) bitset {
	var b bitset
	for at, length := uint64(0), r.Uint(); length > 0; length = r.Uint() {
		gap := r.Uint()
		if gap > maxBits || length > maxBits || at+gap+length > maxBits {
			r.Fail()
			break
		}
		for at += gap; length > 0; at, length = at+1, length-1 {
			b.add(int(at))
		}
	}
	return b
}
