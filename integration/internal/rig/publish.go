package rig

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"
)

// The headers of a published message. Weir reads the last three only if a setting names them.
const (
	TenantHeader = "Tenant"
	IDHeader     = "Test-Id"
	ClassHeader  = "Class"
	CostHeader   = "Cost"
	OrderHeader  = "Order-Key"
)

// ByClass has workers read each message's Class.
const ByClass = "WEIR_CLASS_FROM=header:" + ClassHeader

// BodySize is the size of a numbered message's body.
const BodySize = 256

// Message is a message to publish. Make one with Pool.Next, and change what the test is about.
type Message struct {
	Tenant, ID string
	Body       []byte
	Class      string // empty for none
	Cost       int64  // 0 for none
	OrderKey   string // empty for none
	Header     map[string]string
	number     int
}

func (m Message) headers() map[string]string {
	all := map[string]string{IDHeader: m.ID}
	if m.Class != "" {
		all[ClassHeader] = m.Class
	}
	if m.Cost != 0 {
		all[CostHeader] = strconv.FormatInt(m.Cost, 10)
	}
	if m.OrderKey != "" {
		all[OrderHeader] = m.OrderKey
	}
	maps.Copy(all, m.Header)
	return all
}

// Next returns the tenant's next numbered message: ID "1", then "2". The body is JSON with that ID, padded to BodySize.
func (p *Pool) Next(tenant string) Message {
	p.mu.Lock()
	p.numbered[tenant]++
	number := p.numbered[tenant]
	p.mu.Unlock()
	id := strconv.Itoa(number)
	return Message{Tenant: tenant, ID: id, Body: fmt.Appendf(nil, "%-*s", BodySize, `{"id":"`+id+`"}`), number: number}
}

// Publish stores the messages in the source, and adds them to the history.
func (p *Pool) Publish(messages ...Message) {
	p.t.Helper()
	Must(p.t, p.publish(messages))
}

func (p *Pool) publish(messages []Message) error {
	// Not the test's context: a publish that is cut short leaves it unknown what the source holds.
	ctx, cancel := context.WithTimeout(context.Background(), Patience())
	defer cancel()
	p.publishing.RLock()
	defer p.publishing.RUnlock()
	now := time.Now()
	positions, err := p.Broker.Append(ctx, messages)
	if err != nil {
		return fmt.Errorf("publish: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, m := range messages {
		p.published = append(p.published, published{m.Tenant, m.Class, m.ID, m.OrderKey, m.Cost, positions[i], now})
		p.counts[m.Tenant]++
	}
	return nil
}

// Dump publishes n numbered messages of the tenant as fast as the broker takes them.
func (p *Pool) Dump(tenant string, n int) {
	p.t.Helper()
	for n > 0 {
		batch := make([]Message, min(n, 1000))
		for i := range batch {
			batch[i] = p.Next(tenant)
		}
		p.Publish(batch...)
		n -= len(batch)
	}
}

// Traffic is a steady flow of numbered messages.
type Traffic struct {
	Tenants []string
	Rate    float64        // messages a second, for each tenant
	Count   int            // for each tenant; 0 goes on until it is stopped
	Edit    func(*Message) // if set, changes each message before it is published
}

// Flow publishes the traffic in the background, catching up when it falls behind. Calling end waits for the last of
// a Count, or stops traffic that has none.
func (p *Pool) Flow(traffic Traffic) (end func()) {
	ctx, stop := context.WithCancel(p.t.Context())
	var running sync.WaitGroup
	running.Go(func() { Check(p.t, p.flow(ctx, traffic)) })
	p.t.Cleanup(func() { stop(); running.Wait() })
	return func() {
		if traffic.Count == 0 {
			stop()
		}
		running.Wait()
	}
}

func (p *Pool) flow(ctx context.Context, traffic Traffic) error {
	start, last := time.Now(), cmp.Or(traffic.Count, 1<<30)
	for round := 0; round < last; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Until(start.Add(time.Duration(float64(round) / traffic.Rate * 1e9)))):
		}
		var batch []Message
		for due := min(last, int(time.Since(start).Seconds()*traffic.Rate)+1); round < due && len(batch) < 1000; round++ {
			for _, tenant := range traffic.Tenants {
				m := p.Next(tenant)
				if traffic.Edit != nil {
					traffic.Edit(&m)
				}
				batch = append(batch, m)
			}
		}
		if err := p.publish(batch); err != nil {
			return err
		}
	}
	return nil
}
