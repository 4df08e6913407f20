package demo

import (
	"fmt"
	"net/http"
	"time"
)

// The story of Flood. At Limit a flood drains before the next begins.
const (
	// Limit is the messages per second that every tenant is allowed.
	Limit = 50
	// Flooder publishes floodRate messages a second for floodLength, once in each round.
	Flooder     = "megacorp"
	floodRate   = 600
	floodLength = 20 * time.Second
	// Refuser is the tenant whose endpoint refuses one message in refuseEvery.
	Refuser     = "hooli"
	refuseEvery = 60
)

// Flood is the scenario unless another is named.
var Flood = &Scenario{
	Name: "flood",
	Story: []string{
		fmt.Sprintf("Every tenant may send %d/s. %s publishes %d/s for %s; nobody else waits.", Limit, Flooder, floodRate, floodLength),
		"The endpoint refuses a few of " + Refuser + "'s messages, which become dead letters.",
	},
	Sample: "hello",
	Goal:   "Raise a limit", Command: "limit set " + Flooder + " 500/s",

	flows: []flow{
		orders(Flooder, floodRate, floodLength),
		orders("acme", 20, round), orders("globex", 10, round), orders("initech", 2, round), orders(Refuser, 4, round),
	},
	variables: map[string]string{"WEIR_SINK": "{receiver}/receive", "WEIR_DEFAULT_LIMIT": fmt.Sprint(Limit, "/s")},
	endpoint:  shop,
}

func orders(tenant string, rate int64, during time.Duration) flow {
	return flow{tenant, rate, during, `{"type":"order.created","customer":"` + tenant + `","order":%d}`}
}

// shop refuses a message only once, so that a replay succeeds.
func shop() endpoint {
	var refused int64
	return func(r request) reply {
		if r.tenant == Refuser && r.number%refuseEvery == 2 && r.number > refused {
			refused = r.number
			return reply{status: http.StatusUnprocessableEntity, body: "the order has no shipping address"}
		}
		return reply{status: http.StatusNoContent}
	}
}
