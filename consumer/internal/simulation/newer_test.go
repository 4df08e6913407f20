package simulation

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// newerBroker shows one worker the records of shard 0 as a later release might have written them,
// while the log's flag is set. Other workers stand for that release, and can read them.
type newerBroker struct {
	broker.Broker
	inbox, delay *atomic.Bool
}

type newerInbox struct {
	broker.Inbox
	newer *atomic.Bool
}

type newerDelay struct {
	broker.DelayLog
	newer *atomic.Bool
}

func (b newerBroker) Inbox() broker.Inbox    { return newerInbox{b.Broker.Inbox(), b.inbox} }
func (b newerBroker) Delay() broker.DelayLog { return newerDelay{b.Broker.Delay(), b.delay} }

func asNewer(record []byte, shard int, newer *atomic.Bool) []byte {
	if shard != 0 || !newer.Load() || len(record) == 0 {
		return record
	}
	return slices.Concat([]byte{message.Format + 3}, record[1:])
}

func (in newerInbox) Follow(ctx context.Context, shard int, from broker.Position, handle func(broker.Position, []byte) error) error {
	return in.Inbox.Follow(ctx, shard, from, func(at broker.Position, record []byte) error {
		return handle(at, asNewer(record, shard, in.newer))
	})
}

func (d newerDelay) Read(ctx context.Context, shard int, tenant string, offsets []int64) ([]broker.Record, error) {
	records, err := d.DelayLog.Read(ctx, shard, tenant, offsets)
	for i := range records {
		records[i].Envelope = asNewer(records[i].Envelope, shard, d.newer)
	}
	return records, err
}

func TestARecordOfANewerFormatIsWaitedForAndNeverSkipped(t *testing.T) {
	t.Parallel()
	for log, sentMeanwhile := range map[string]int{"inbox": 0, "delay": 20} {
		t.Run(log, func(t *testing.T) {
			newer := map[string]*atomic.Bool{"inbox": {}, "delay": {}}
			newer[log].Store(true)
			story(t, "10/s", func(p *pool) {
				w := p.work(1)[0]
				held, other := p.tenantOn(0), p.tenantOn(1)
				p.send(held, 100)
				p.send(other, 100)
				time.Sleep(5 * time.Second)
				for range 600 {
					time.Sleep(100 * time.Millisecond)
					if w.wantProblem("format version 4"); t.Failed() {
						return
					}
				}
				w.wantProblem("shard 0")
				p.wantDelivered(held, sentMeanwhile, sentMeanwhile)
				p.send(other, 1)
				time.Sleep(time.Second)
				p.wantDelivered(other, 101, 101)

				w.stop()
				p.work(1)
				time.Sleep(10 * time.Second)
				p.wantDelivered(held, 100, 100)
				want(p, "repeats", p.wantInOrder(held), 0)
				want(p, "lost", p.totals().Lost, 0)
			}, func(s *setup) {
				s.rewire = func(w *worker, cfg *engine.Config) {
					if w.name == "w1" {
						cfg.Broker = newerBroker{cfg.Broker, newer["inbox"], newer["delay"]}
					}
				}
			})
		})
	}
}

func TestAnInboxRecordThatWeirDidNotWriteIsSkipped(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		w := p.work(1)[0]
		for _, junk := range []string{`{"hello": "world"}`, "\x01\xff", "\n"} {
			p.must(p.cluster.Open().Inbox().Append(t.Context(), 0, []byte(junk)))
		}
		p.send("acme", 1)
		time.Sleep(time.Second)
		p.wantDelivered("acme", 1, 1)
		want(p, "problems", len(w.health.Problems()), 0)
	}, oneShard)
}

// newerRows shows the dormant rows of one tenant as a later release might have written them.
type newerRows struct {
	store.Worker
	tenant *atomic.Pointer[string]
}

func (s newerRows) LoadDormant(ctx context.Context, tenants []string, now time.Time) ([]store.TenantState, error) {
	rows, err := s.Worker.LoadDormant(ctx, tenants, now)
	for i, row := range rows {
		if newer := s.tenant.Load(); newer != nil && row.Tenant == *newer {
			rows[i].State = []byte{99}
		}
	}
	return rows, err
}

func TestADormantRowThatCannotBeDecodedHoldsOnlyItsShard(t *testing.T) {
	t.Parallel()
	var newer atomic.Pointer[string]
	story(t, "5/day fixed", func(p *pool) {
		w := p.work(1)[0]
		held, other := p.tenantOn(0), p.tenantOn(1)
		p.dump(1, held, other)
		time.Sleep(10 * time.Second)
		newer.Store(&held)
		p.send(held, 5)
		for sent := 2; sent <= 5; sent++ {
			time.Sleep(10 * time.Second)
			p.send(other, 1)
			time.Sleep(200 * time.Millisecond)
			p.wantDelivered(other, sent, sent)
			w.wantProblem("format version 99")
		}
		p.wantDelivered(held, 1, 1)

		newer.Store(nil)
		time.Sleep(time.Minute)
		p.wantDelivered(held, 5, 5)
		want(p, "problems", w.problems(), "")
	}, noIdleLanes, func(s *setup) {
		s.rewire = func(_ *worker, cfg *engine.Config) { cfg.Store = newerRows{cfg.Store, &newer} }
	})
}
