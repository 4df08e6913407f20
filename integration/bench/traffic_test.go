package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
)

// A body is its tenant's index, its number within that tenant and when it was published, then padding.
const stampSize = 16

// text is random hexadecimal digits, so bodies compress to about a half. It is too long for a batch to repeat much of it.
var text = sync.OnceValue(func() []byte {
	random := make([]byte, 8<<20)
	rand.Read(random)
	return hex.AppendEncode(nil, random)
})

func padding(tenant, number int) []byte {
	const size = rig.BodySize - stampSize
	return text()[(tenant*1_000_003+number)%(len(text())/size)*size:][:size]
}

type stamp struct {
	tenant, number int
	published      time.Time
}

func stampOf(body []byte) stamp {
	be := binary.BigEndian
	return stamp{int(be.Uint32(body)), int(be.Uint32(body[4:])), time.Unix(0, int64(be.Uint64(body[8:])))}
}

// traffic makes numbered messages. Goroutines may share it if they publish for different tenants.
type traffic struct {
	tenants   []string
	published []int
}

func newTraffic(tenants []string) *traffic { return &traffic{tenants, make([]int, len(tenants))} }

func (t *traffic) next(tenant int) (name string, body []byte) {
	be := binary.BigEndian
	body = be.AppendUint32(make([]byte, 0, rig.BodySize), uint32(tenant))
	body = be.AppendUint32(body, uint32(t.published[tenant]))
	body = be.AppendUint64(body, uint64(time.Now().UnixNano()))
	body = append(body, padding(tenant, t.published[tenant])...)
	t.published[tenant]++
	return t.tenants[tenant], body
}

// publish avoids rig.Must, whose look at the call stack is too slow for each message.
func (t *traffic) publish(b *testing.B, p producer, tenant int) {
	if err := p.publish(t.next(tenant)); err != nil {
		b.Fatalf("publish: %v", err)
	}
}

func (t *traffic) total() (n int) {
	for _, published := range t.published {
		n += published
	}
	return n
}

// dump publishes n messages round the first few tenants, as fast as the producer takes them or until ctx ends.
func (t *traffic) dump(ctx context.Context, b *testing.B, p producer, tenants, n int) {
	for i := 0; i < n && (i%1000 != 0 || ctx.Err() == nil); i++ {
		t.publish(b, p, i%tenants)
	}
	rig.Must(b, p.flush())
}

// fill publishes n messages round all tenants.
func (t *traffic) fill(b *testing.B, to broker, n int) {
	t.dump(b.Context(), b, to.filler(), len(t.tenants), n)
}

// trickle publishes evenly spaced messages round the tenants from first on, until end is called.
func (t *traffic) trickle(b *testing.B, to broker, first int, every time.Duration) (end func()) {
	p := to.producer()
	ctx, stop := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() {
		var err error
		for i, start := 0, time.Now(); err == nil && ctx.Err() == nil; i++ {
			time.Sleep(time.Until(start.Add(time.Duration(i) * every)))
			err = p.publish(t.next(first + i%(len(t.tenants)-first)))
		}
		rig.Check(b, err, p.flush())
	})
	end = func() { stop(); running.Wait() }
	b.Cleanup(end)
	return end
}

// tally accounts for each published message.
type tally struct {
	seen      [][]bool
	delivered []int // by tenant, of those that had to come in order
	count     int
	err       error // the first
}

func (t *traffic) tally() *tally {
	seen := make([][]bool, len(t.published))
	for tenant, n := range t.published {
		seen[tenant] = make([]bool, n)
	}
	return &tally{seen: seen, delivered: make([]int, len(seen))}
}

func (t *tally) fail(format string, args ...any) {
	if t.err == nil {
		t.err = fmt.Errorf(format, args...)
	}
}

func (t *tally) identify(body []byte) (s stamp, ok bool) {
	if len(body) == rig.BodySize {
		if s = stampOf(body); s.tenant < len(t.seen) && s.number < len(t.seen[s.tenant]) &&
			bytes.Equal(body[stampSize:], padding(s.tenant, s.number)) {
			return s, true
		}
	}
	t.fail("a message was never published: %x", body)
	return s, false
}

// once counts a message that may come in any order.
func (t *tally) once(body []byte) {
	s, ok := t.identify(body)
	if !ok {
		return
	}
	if t.seen[s.tenant][s.number] {
		t.fail("message %d of tenant %d came twice", s.number, s.tenant)
	}
	t.seen[s.tenant][s.number] = true
	t.count++
}

// inOrder counts a message that must be its tenant's next.
func (t *tally) inOrder(body []byte) {
	s, ok := t.identify(body)
	if !ok {
		return
	}
	if want := t.delivered[s.tenant]; s.number != want {
		t.fail("message %d of tenant %d came in place of %d", s.number, s.tenant, want)
	}
	t.delivered[s.tenant]++
	t.count++
}

func (t *tally) want(b *testing.B, n int) {
	b.Helper()
	rig.Check(b, t.err, rig.Want(t.count == n, "found %d of %d messages", t.count, n))
}

// latencies is how long messages took from their publish until the target stored them.
type latencies []time.Duration

// never stands for the latency of a message that did not arrive.
const never = time.Duration(1<<63 - 1)

func (l latencies) p99() time.Duration {
	if len(l) == 0 {
		return never
	}
	slices.Sort(l)
	return l[(len(l)*99+99)/100-1]
}

func milliseconds(d time.Duration) string {
	if d == never {
		return "never"
	}
	return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
}
