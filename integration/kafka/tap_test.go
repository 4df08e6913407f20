package kafka

import (
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
)

// tap is one pool's own way to the brokers, which records its requests. Answers name the tap's addresses, so the pool
// stays on it, and what a test does there touches no other.
type tap struct {
	t      *testing.T
	relays [brokers]*relay

	mu        sync.Mutex
	seen      []call
	intercept handler
}

// call is a request that a tap has seen.
type call struct {
	broker   int
	clientID string
	request  kmsg.Request
}

func (c *cluster) startTap() *tap {
	tp := &tap{t: c.t}
	for broker, address := range c.Brokers() {
		tp.relays[broker] = startRelay(c.t, broker, address, tp.handle)
	}
	return tp
}

func (tp *tap) env() string {
	var addresses []string
	for _, r := range tp.relays {
		addresses = append(addresses, r.address)
	}
	return "WEIR_KAFKA_BROKERS=" + strings.Join(addresses, ",")
}

// handleWith lets h forward the requests from now on. They come to it decoded.
func (tp *tap) handleWith(h handler) {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	tp.intercept = h
}

func (tp *tap) handle(x *exchange) (answer []byte) {
	rig.Check(tp.t, x.request.ReadFrom(x.body))
	tp.mu.Lock()
	tp.seen = append(tp.seen, call{x.broker, x.clientID, x.request})
	intercept := tp.intercept
	tp.mu.Unlock()
	if intercept != nil {
		answer = intercept(x)
	} else {
		answer = x.forward()
	}
	if key := kmsg.Key(x.request.Key()); answer != nil && (key == kmsg.Metadata || key == kmsg.FindCoordinator) {
		return tp.readdress(x.request.ResponseKind(), answer)
	}
	return answer
}

func (tp *tap) readdress(response kmsg.Response, answer []byte) []byte {
	r := kbin.Reader{Src: answer}
	r.Int32() // correlation id
	if response.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	rig.Check(tp.t, response.ReadFrom(r.Src))
	move := func(broker int32, port *int32) {
		if broker >= 0 {
			*port = int32(netip.MustParseAddrPort(tp.relays[broker].address).Port())
		}
	}
	switch response := response.(type) {
	case *kmsg.MetadataResponse:
		for i, b := range response.Brokers {
			move(b.NodeID, &response.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		move(response.NodeID, &response.Port)
		for i, b := range response.Coordinators {
			move(b.NodeID, &response.Coordinators[i].Port)
		}
	}
	return response.AppendTo(slices.Clone(answer[:len(answer)-len(r.Src)]))
}

func (tp *tap) calls() []call {
	tp.mu.Lock()
	defer tp.mu.Unlock()
	return slices.Clone(tp.seen)
}

// requests returns those of one kind that the tap has seen.
func requests[R kmsg.Request](tp *tap) (found []R) {
	for _, c := range tp.calls() {
		if r, ok := c.request.(R); ok {
			found = append(found, r)
		}
	}
	return found
}

func producesTo(request kmsg.Request, topic string) bool {
	produce, ok := request.(*kmsg.ProduceRequest)
	return ok && slices.ContainsFunc(produce.Topics, func(t kmsg.ProduceRequestTopic) bool { return t.Topic == topic })
}

// produces returns how many requests so far have written to the topic.
func (tp *tap) produces(topic string) int {
	return len(slices.DeleteFunc(tp.calls(), func(c call) bool { return !producesTo(c.request, topic) }))
}

func (tp *tap) awaitFetch(broker int, topic string) {
	tp.t.Helper()
	rig.Await(tp.t, "a fetch of "+topic, func() error {
		return rig.Want(slices.ContainsFunc(tp.calls(), func(c call) bool {
			fetch, ok := c.request.(*kmsg.FetchRequest)
			return ok && c.broker == broker && slices.ContainsFunc(fetch.Topics, func(t kmsg.FetchRequestTopic) bool { return t.Topic == topic })
		}), "broker %d has had none", broker)
	})
}
