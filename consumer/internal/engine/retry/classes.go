package retry

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

const (
	// busyClasses bounds the accounts of classes. Each is forgotten once it has had no news for quietFor.
	busyClasses = 256
	quietFor    = 10 * time.Minute
)

// Of returns the account that a call of that class counts for: the class's if it has one, and else a, the pool's.
func (a *Account) Of(class string) *Account {
	if of := a.classes[class]; of != nil {
		return of
	}
	return a
}

// Class returns the account of a class, which is new if it had none. It is nil if there are too many.
func (a *Account) Class(class string) *Account {
	if a.classes[class] == nil && len(a.classes) < busyClasses {
		if a.classes == nil {
			a.classes = make(map[string]*Account)
		}
		a.classes[class] = &Account{id: a.id, place: a.place, pool: a, standing: standing{begun: a.begun}}
	}
	return a.classes[class]
}

// classNews is like News, by class. It forgets the classes that have long been quiet.
func (a *Account) classNews(now when.Instant) (news map[string]store.Busy) {
	for name, class := range a.classes {
		if now.Time().Sub(later(class.news.At, class.news.Until)) > quietFor {
			delete(a.classes, name)
			continue
		}
		if news == nil {
			news = make(map[string]store.Busy, len(a.classes))
		}
		news[name] = class.news
	}
	return news
}
