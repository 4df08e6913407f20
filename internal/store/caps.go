package store

import "github.com/weir/weir/internal/message/codec"

// The first byte of a stored book of caps. Until a rule needs SecondFormat, the book is the pool's ledger alone.
const (
	LedgerFormat = 1
	bookFormat   = 2
)

// CapPage is all that a pool stores for one shared cap. Its book has one for each, so that a worker
// settles with all in one update.
type CapPage struct {
	// Class is empty for the whole pool's.
	Class string
	// Ledger is about its limits, and Permits about its concurrency. Either may be empty.
	Ledger, Permits []byte
	// KeepUntil is when it is the same as a new one, in Unix nanoseconds.
	KeepUntil int64
}

// Limiter returns the stored limiter, if any. A ledger begins with the version of its rules, and then that.
func (p CapPage) Limiter() []byte {
	in := codec.Open(p.Ledger, LedgerFormat)
	in.Int()
	return in.Bytes()
}

// OpenCapBook returns the pages of what UpdateCap has stored.
func OpenCapBook(book []byte) (pages []CapPage, err error) {
	switch {
	case len(book) == 0:
		return nil, nil
	case book[0] == LedgerFormat:
		return []CapPage{{Ledger: book}}, nil
	}
	in := codec.Open(book, bookFormat)
	for range in.Count() {
		pages = append(pages, CapPage{Class: in.Text(), Ledger: in.Bytes(), Permits: in.Bytes(), KeepUntil: in.Int()})
	}
	return pages, in.Close()
}

// MarshalCapBook is the inverse of OpenCapBook.
func MarshalCapBook(pages []CapPage) []byte {
	if len(pages) == 1 && pages[0].Class == "" && len(pages[0].Permits) == 0 {
		return pages[0].Ledger
	}
	out := codec.Writer{bookFormat}
	out.Count(len(pages))
	for _, p := range pages {
		out.Text(p.Class)
		out.Bytes(p.Ledger)
		out.Bytes(p.Permits)
		out.Int(p.KeepUntil)
	}
	return out
}
