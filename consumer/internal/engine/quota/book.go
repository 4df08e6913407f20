package quota

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
)

const (
	// bookFormat is written only for rules that need the pool's second format. Until then the book
	// is the pool's ledger alone.
	bookFormat = 2
	// pageKept is the least time that the page of a removed cap is kept.
	pageKept = time.Minute
)

// page is all that the pool stores for one cap. The book has one for each, so that a worker
// settles with all in one exchange.
type page struct {
	class   string
	ledger  []byte
	holders holders
	// keepUntil is when it is the same as a new one, in Unix nanoseconds.
	keepUntil int64
}

// Visit is one worker's exchange with the book.
type Visit struct {
	Worker  store.WorkerID
	Reports []Report
	// Classes names all the caps that apply, with a report or not.
	Classes []string
}

// Exchange settles the reports with the stored book, which is nil at first. It returns the new book,
// and a grant for each report. live lists the pool's sessions.
func Exchange(stored []byte, now time.Time, live []store.WorkerID, v Visit) ([]byte, []Grant, error) {
	pages, err := openBook(stored)
	if err != nil {
		return stored, nil, err
	}
	pages = slices.DeleteFunc(pages, func(p *page) bool {
		return p.class != "" && p.keepUntil < now.UnixNano() && !slices.Contains(v.Classes, p.class)
	})
	grants := make([]Grant, len(v.Reports))
	for i, r := range v.Reports {
		at := slices.IndexFunc(pages, func(p *page) bool { return p.class == r.Class })
		if at < 0 {
			at, pages = len(pages), append(pages, &page{class: r.Class})
		}
		if grants[i], err = pages[at].exchange(now, live, v.Worker, r); err != nil {
			return stored, nil, fmt.Errorf("cap %q: %w", r.Class, err)
		}
	}
	return marshalBook(pages), grants, nil
}

func (p *page) exchange(now time.Time, live []store.WorkerID, worker store.WorkerID, r Report) (grant Grant, err error) {
	p.keepUntil = max(p.keepUntil, now.Add(pageKept).UnixNano())
	if len(r.Cap) > 0 {
		l, err := openLedger(p.ledger, now, r)
		if err != nil {
			return grant, err
		}
		grant = l.exchange(now, live, worker, r)
		if p.ledger, err = l.marshal(r.Format); err != nil {
			return grant, err
		}
		if recovered := l.limiter.RecoveredAt(); recovered.After(now) {
			p.keepUntil = max(p.keepUntil, recovered.UnixNano())
		}
	}
	if r.Permits.Limit > 0 {
		grant.Permits = p.holders.exchange(now, worker, r)
		p.keepUntil = max(p.keepUntil, p.holders.lapsesAt())
	}
	return grant, nil
}

func openBook(stored []byte) (pages []*page, err error) {
	switch {
	case len(stored) == 0:
		return nil, nil
	case stored[0] == ledgerFormat:
		return []*page{{ledger: stored}}, nil
	}
	in := codec.Open(stored, bookFormat)
	for range in.Count() {
		p := &page{class: in.Text(), ledger: in.Bytes(), keepUntil: in.Int()}
		p.holders.read(&in)
		pages = append(pages, p)
	}
	return pages, in.Close()
}

func marshalBook(pages []*page) []byte {
	if len(pages) == 1 && pages[0].class == "" && pages[0].holders.limit == 0 {
		return pages[0].ledger
	}
	out := codec.Writer{bookFormat}
	out.Count(len(pages))
	for _, p := range pages {
		out.Text(p.class)
		out.Bytes(p.ledger)
		out.Int(p.keepUntil)
		p.holders.write(&out)
	}
	return out
}
