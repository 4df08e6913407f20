package quota

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/store"
)

// pageKept is the least time that the page of a removed cap is kept.
const pageKept = time.Minute

// Visit is one worker's exchange with the pool's book of caps.
type Visit struct {
	Worker  store.WorkerID
	Reports []Report
	// Classes names all the caps that apply, with a report or not.
	Classes []string
}

// Exchange settles the reports with the stored book, which is nil at first. It returns the new book,
// and a grant for each report. live lists the pool's sessions.
func Exchange(book []byte, now time.Time, live []store.WorkerID, v Visit) ([]byte, []Grant, error) {
	pages, err := store.OpenCapBook(book)
	if err != nil {
		return book, nil, err
	}
	pages = slices.DeleteFunc(pages, func(p store.CapPage) bool {
		return p.Class != "" && p.KeepUntil < now.UnixNano() && !slices.Contains(v.Classes, p.Class)
	})
	grants := make([]Grant, len(v.Reports))
	for i, r := range v.Reports {
		at := slices.IndexFunc(pages, func(p store.CapPage) bool { return p.Class == r.Class })
		if at < 0 {
			at, pages = len(pages), append(pages, store.CapPage{Class: r.Class})
		}
		if grants[i], err = exchangeWith(&pages[at], now, live, v.Worker, r); err != nil {
			return book, nil, fmt.Errorf("cap %q: %w", r.Class, err)
		}
	}
	return store.MarshalCapBook(pages), grants, nil
}

func exchangeWith(p *store.CapPage, now time.Time, live []store.WorkerID, worker store.WorkerID, r Report) (grant Grant, err error) {
	p.KeepUntil = max(p.KeepUntil, now.Add(pageKept).UnixNano())
	if len(r.Cap) > 0 {
		l, err := openLedger(p.Ledger, now, r)
		if err != nil {
			return grant, err
		}
		grant = l.exchange(now, live, worker, r)
		if p.Ledger, err = l.marshal(r.Format); err != nil {
			return grant, err
		}
		if recovered := l.limiter.RecoveredAt(); recovered.After(now) {
			p.KeepUntil = max(p.KeepUntil, recovered.UnixNano())
		}
	}
	if r.Permits.Limit > 0 {
		h, err := openHolders(p.Permits)
		if err != nil {
			return grant, err
		}
		grant.Permits = h.exchange(now, worker, r)
		p.Permits, p.KeepUntil = h.marshal(), max(p.KeepUntil, h.lapsesAt())
	}
	return grant, nil
}
