// Package bitset is a small set of indexes, and its stored form.
package bitset

import (
	"iter"
	"math/bits"
	"slices"

	"github.com/weir/weir/internal/message/codec"
)

// maxBits is far more than the messages in an inbox record or a run. It stops corrupt state
// from asking for a huge set.
const maxBits = 1 << 20

// Set is a set of indexes into an inbox record or a run. The zero value is empty.
type Set struct {
	words []uint64
	len   int
}

func (b *Set) Has(i int) bool { return i/64 < len(b.words) && b.words[i/64]&(1<<(i%64)) != 0 }

func (b *Set) Add(i int) {
	for i/64 >= len(b.words) {
		b.words = append(b.words, 0)
	}
	if !b.Has(i) {
		b.words[i/64] |= 1 << (i % 64)
		b.len++
	}
}

func (b *Set) Remove(i int) {
	if b.Has(i) {
		b.words[i/64] &^= 1 << (i % 64)
		b.len--
	}
}

func (b *Set) Len() int { return b.len }

// Min is the lowest index. The set must not be empty.
func (b *Set) Min() int {
	n := slices.IndexFunc(b.words, func(word uint64) bool { return word != 0 })
	return n*64 + bits.TrailingZeros64(b.words[n])
}

// Clone returns a set that shares no memory with b.
func (b *Set) Clone() Set { return Set{slices.Clone(b.words), b.len} }

// All yields the indexes in order. The one just yielded may be removed.
func (b *Set) All() iter.Seq[int] {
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

// Write stores the set as ranges, each a length and the gap before it, and then a 0.
func (b *Set) Write(w *codec.Writer) {
	written, start, end := 0, 0, 0
	flush := func() {
		if end > start {
			w.Count(end - start)
			w.Count(start - written)
			written = end
		}
	}
	for i := range b.All() {
		if i != end {
			flush()
			start = i
		}
		end = i + 1
	}
	flush()
	w.Count(0)
}

// Read reads what Write wrote.
func Read(r *codec.Reader) Set {
	var b Set
	for at, length := uint64(0), r.Uint(); length > 0; length = r.Uint() {
		gap := r.Uint()
		if gap > maxBits || length > maxBits || at+gap+length > maxBits {
			r.Fail()
			break
		}
		for at += gap; length > 0; at, length = at+1, length-1 {
			b.Add(int(at))
		}
	}
	return b
}
