// Package codec reads and writes the varint-based fields that Weir's stored formats are made of.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"unicode"
)

// ErrCorrupt means that the bytes are not what a Writer wrote.
var ErrCorrupt = errors.New("corrupt record")

// ErrNewer means that the bytes start like a format of a later release. A version is a control
// character other than white space, so that stray text is not taken for one.
var ErrNewer = errors.New("written by a newer release of Weir")

// Writer appends fields to itself. A format starts with its version byte: Writer{version}.
type Writer []byte

func (w *Writer) Int(v int64)   { *w = binary.AppendVarint(*w, v) }
func (w *Writer) Uint(v uint64) { *w = binary.AppendUvarint(*w, v) }
func (w *Writer) Count(n int)   { w.Uint(uint64(n)) }

func (w *Writer) Bool(v bool) {
	if v {
		w.Uint(1)
	} else {
		w.Uint(0)
	}
}

func (w *Writer) Text(s string) {
	w.Count(len(s))
	*w = append(*w, s...)
}

// Bytes keeps the difference between nil and empty.
func (w *Writer) Bytes(b []byte) {
	if b == nil {
		w.Count(0)
		return
	}
	w.Count(len(b) + 1)
	*w = append(*w, b...)
}

// Reader reads fields. After a failure every field is zero, and Close reports the failure.
type Reader struct {
	rest []byte
	err  error
}

// Open checks the version byte and returns a Reader of what follows.
func Open(data []byte, version byte) Reader {
	switch {
	case len(data) == 0:
		return Reader{err: ErrCorrupt}
	case data[0] > version && data[0] < ' ' && !unicode.IsSpace(rune(data[0])):
		return Reader{err: fmt.Errorf("%w: format version %d, but this build reads version %d", ErrNewer, data[0], version)}
	case data[0] != version:
		return Reader{err: fmt.Errorf("format version %d, but this build reads version %d", data[0], version)}
	}
	return Reader{rest: data[1:]}
}

// Fields returns a Reader of data that has no version byte of its own.
func Fields(data []byte) Reader { return Reader{rest: data} }

// Fail marks the data as corrupt.
func (r *Reader) Fail() {
	if r.err == nil {
		r.err = ErrCorrupt
	}
	r.rest = nil
}

// More reports whether bytes are left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Close returns the first failure. Bytes left unread are one.
func (r *Reader) Close() error {
	if r.More() {
		r.Fail()
	}
	return r.err
}

func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *Reader) Int() int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

func (r *Reader) Bool() bool { return r.Uint() != 0 }

// Count reads the length of a list whose elements take at least a byte each, so that corrupt
// data cannot ask for a huge allocation.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

func (r *Reader) Text() string { return string(r.take(r.Uint())) }

// TextLike is Text, but takes no memory if the text is the usual one.
func (r *Reader) TextLike(usual string) string {
	if text := r.take(r.Uint()); string(text) != usual {
		return string(text)
	}
	return usual
}

// Bytes returns a part of the data, not a copy.
func (r *Reader) Bytes() []byte {
	n := r.Uint()
	if n == 0 {
		return nil
	}
	return r.take(n - 1)
}

func (r *Reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.Fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}
