package metrics

import (
	"context"
	"strconv"
	"time"

	"github.com/weir/weir/internal/store"
)

const poolTimeout = 5 * time.Second

// pool is what the store tells without reading any tenant's row.
type pool struct {
	totals store.Counters
	// sum adds up the shards' summaries.
	sum                     store.ShardSummary
	maxBytes                int64
	workers, owned, stalled int64
	// format is the pool's, and readers counts the live workers by the newest format that they read.
	format  int
	readers map[int]int64
	// stuck has one element per shard.
	stuck []time.Duration
	// lag is nil until a lead has measured it.
	lag    *store.Lag
	lagAge time.Duration
}

// poolReader remembers what only successive readings show. It makes one at a time.
type poolReader struct {
	Config
	firstAt time.Time
	// lag outlasts the lead that measured it, so that its series survive a hand-over.
	lag   *store.Lag
	stuck stuckShards
}

func (r *poolReader) read(ctx context.Context) (*pool, error) {
	view, err := r.Store.View(ctx)
	if err != nil {
		return nil, err
	}
	p := &pool{maxBytes: r.Settings.DelayMaxBytes, format: view.Format, readers: map[int]int64{}}
	if p.totals, err = r.Store.Totals(ctx); err != nil {
		return nil, err
	}
	live := make(map[store.WorkerID]bool)
	for _, w := range view.Workers {
		if w.Live(view.Now) {
			live[w.ID] = true
			p.readers[w.Format]++
		}
		if w.ID == view.Lead && w.Status.Lag != nil {
			r.lag = w.Status.Lag
		}
	}
	p.workers, p.lag, p.lagAge = int64(len(live)), r.lag, r.lagAge(view.Now)
	for _, shard := range view.Shards {
		p.add(shard, live[shard.Owner])
	}
	p.stuck = r.stuck.observe(view, live, r.lag)
	return p, nil
}

// lagAge counts from the first reading while there has been no measurement.
func (r *poolReader) lagAge(now time.Time) time.Duration {
	if r.lag != nil {
		return max(now.Sub(r.lag.At), 0)
	}
	if r.firstAt.IsZero() {
		r.firstAt = now
	}
	return max(now.Sub(r.firstAt), 0)
}

func (p *pool) add(shard store.ShardRow, owned bool) {
	p.sum.Backlog += shard.Backlog
	p.sum.Held += shard.Held
	p.sum.Bytes += shard.Bytes
	if !owned {
		return // the rest was true only of its last owner
	}
	p.owned++
	p.sum.Ready += shard.Ready
	if shard.Stalled {
		p.stalled++
	}
}

var (
	received  = counter("weir_pool_messages_received_total", "Messages that reached their lane.")
	delivered = counter("weir_pool_messages_delivered_total", "Messages that the sink took.")
	deferred  = counter("weir_pool_messages_deferred_total", "Messages written to the delay log.")
	dead      = counter("weir_pool_messages_dead_total", "Messages that became dead letters.")
	dropped   = counter("weir_pool_messages_dropped_total", "Messages purged, or dropped by an overflow policy.")
	lost      = counter("weir_pool_messages_lost_total", "Messages that somebody else removed from the broker.")
	repeated  = counter("weir_pool_messages_repeated_total", "Messages read from the source again, and not sent again.")
	shadowed  = counter("weir_pool_messages_shadowed_total", "Messages that would have waited, but for shadow mode.")
	retries   = counter("weir_pool_retries_total", "Sends that failed and will be made again.")
	cost      = counter("weir_pool_cost_delivered_total", "The cost of delivered messages.")

	backlog         = gauge("weir_pool_backlog_messages", "Messages that wait in the delay log.")
	held            = gauge("weir_pool_held_messages", "Messages in memory or in flight.")
	backlogBytes    = gauge("weir_pool_backlog_bytes", "The size of backlog and held messages.")
	backlogMaxBytes = gauge("weir_pool_backlog_max_bytes", "The size at which the pool stops reading the source.")

	lagSource   = gauge("weir_pool_lag_source_messages", "Messages not yet read from the source.")
	lagInbox    = gauge("weir_pool_lag_inbox_records", "Unread inbox records, each of one or more messages.")
	lagInboxAge = gauge("weir_pool_lag_inbox_seconds", "The age of the oldest unread inbox record.")
	lagSlots    = gauge("weir_pool_lag_slots_tenants", "Tenants that wait for nothing but a slot.")
	lagAge      = gauge("weir_pool_lag_measurement_age_seconds", "The time since the lag of source and inbox was measured.")

	workers       = gauge("weir_pool_workers", "Workers whose leases are live.")
	format        = gauge("weir_pool_format", "The format that a worker must read to join.")
	readers       = gauge("weir_pool_format_workers", "Live workers, by the newest format that they read.", "format")
	shards        = gauge("weir_pool_shards", "Shards, by whether they have a live owner.", "state")
	shardsStalled = gauge("weir_pool_shards_stalled", "Shards whose owner cannot read on, and so asks intake to stop.")
	shardStuck    = gauge("weir_pool_shard_stuck_seconds", "How long a shard has had no owner, or has read nothing of a waiting inbox.", "shard")
)

func (p *pool) report(out *samples) {
	t := p.totals
	for f, n := range map[family]int64{
		received: t.Received, delivered: t.Delivered, deferred: t.Deferred, dead: t.Dead, dropped: t.Dropped,
		lost: t.Lost, repeated: t.Repeats, shadowed: t.Shadowed, retries: t.Retried, cost: t.Cost,
		backlog: p.sum.Backlog, held: p.sum.Held, backlogBytes: p.sum.Bytes, backlogMaxBytes: p.maxBytes,
		lagSlots: p.sum.Ready, workers: p.workers, shardsStalled: p.stalled, format: int64(p.format),
	} {
		out.count(f, n)
	}
	for newest, n := range p.readers {
		out.count(readers, n, strconv.Itoa(newest))
	}
	out.count(shards, p.owned, "owned")
	out.count(shards, int64(len(p.stuck))-p.owned, "unowned")
	for number, stuck := range p.stuck {
		out.add(shardStuck, stuck.Seconds(), strconv.Itoa(number))
	}
	out.add(lagAge, p.lagAge.Seconds())
	if p.lag == nil {
		return
	}
	var inbox store.InboxLag
	for _, shard := range p.lag.Inbox {
		inbox.Records += shard.Records
		inbox.OldestSeconds = max(inbox.OldestSeconds, shard.OldestSeconds)
	}
	out.count(lagSource, p.lag.Source)
	out.count(lagInbox, inbox.Records)
	out.add(lagInboxAge, inbox.OldestSeconds)
}
