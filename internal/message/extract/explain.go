package extract

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/message"
)

// ErrNoClass is in the Reading of a message that names no class, which does it no harm.
var ErrNoClass = errors.New("no class")

// Reading is what one rule finds in a message, or why it finds nothing that can be used.
type Reading struct {
	// Of is "tenant", "class", "cost", "order key" or "id".
	Of    string
	Value string
	Err   error
}

// Explain returns a Reading for the tenant, and for each other rule that is given.
func (r Rules) Explain(m *message.Message) []Reading {
	var v View
	v.fill(m)
	tenant := join("tenant", r.tenantPlaces(), &v)
	if tenant.Err == nil {
		tenant.Err = message.CheckTenant(tenant.Value)
	}
	readings := []Reading{tenant}
	if r.class != nil {
		class, err := r.classOf(&v)
		if class == "" && err == nil {
			err = fmt.Errorf("%w: %w", ErrNoClass, join("class", r.class, &v).Err)
		}
		readings = append(readings, Reading{"class", class, err})
	}
	if r.cost.kind != nowhere {
		cost, err := r.costOf(&v)
		readings = append(readings, Reading{"cost", strconv.FormatInt(cost, 10), err})
	}
	if r.order != nil {
		readings = append(readings, join("order key", r.order, &v))
	}
	if r.id != nil {
		id, err := idOf(r.id, &v)
		readings = append(readings, Reading{"id", id, err})
	}
	return readings
}

func join(of string, places []place, v *View) Reading {
	parts := make([]string, len(places))
	for i := range places {
		var why error
		if parts[i], why = places[i].find(v); parts[i] == "" {
			return Reading{Of: of, Err: places[i].missing("nothing", why)}
		}
	}
	return Reading{Of: of, Value: strings.Join(parts, ":")}
}
