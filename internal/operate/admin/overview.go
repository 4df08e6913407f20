package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// Overview is the whole pool at one moment.
type Overview struct {
	Now        time.Time   `json:"now" doc:"The database's clock."`
	Definition *store.Pool `json:"definition,omitempty" doc:"Absent until a worker has run."`
	Format     int         `json:"format" doc:"What a worker must read to join. It rises when a feature first needs it."`
	Paused     bool        `json:"paused"`
	// DefaultLimit and SharedCap are empty where there is none.
	DefaultLimit string `json:"default_limit"`
	SharedCap    string `json:"shared_cap"`
	Caps         []Cap  `json:"caps" doc:"What is left of the shared cap, and of those of classes."`

	Totals         store.Counters `json:"totals"`
	Tenants        int64          `json:"tenants"`
	WaitingTenants int64          `json:"waiting_tenants" doc:"Tenants with a backlog."`
	DeadLetters    int64          `json:"dead_letters" doc:"Dead letters kept now."`

	Backlog int64 `json:"backlog" doc:"Messages that wait on purpose, in the delay log."`
	Held    int64 `json:"held" doc:"Messages in memory or in flight."`
	Bytes   int64 `json:"bytes" doc:"The size of both."`
	Lag     Lag   `json:"lag"`

	Workers  []Worker `json:"workers"`
	Shards   []Shard  `json:"shards"`
	Problems []string `json:"problems" doc:"What is wrong with the pool as a whole. Each worker lists its own."`
	Verdict  Verdict  `json:"verdict"`
}

// Lag is work that could go on and has not.
type Lag struct {
	MeasuredAt         time.Time `json:"measured_at,omitzero" doc:"Absent if no live worker has measured source and inbox; their figures are then unknown."`
	Source             int64     `json:"source" doc:"Messages not yet read from the source."`
	InboxRecords       int64     `json:"inbox_records" doc:"Unread inbox records, each of one or more messages."`
	InboxOldestSeconds float64   `json:"inbox_oldest_seconds"`
	ReadyTenants       int64     `json:"ready_tenants" doc:"Tenants that wait for nothing but a slot."`
}

// Worker is one worker's session.
type Worker struct {
	ID          int64    `json:"id"`
	Name        string   `json:"name"`
	Version     string   `json:"version"`
	Format      int      `json:"format" doc:"The newest format that it reads."`
	Live        bool     `json:"live"`
	Leaving     bool     `json:"leaving"`
	Lead        bool     `json:"lead"`
	SeenSeconds float64  `json:"seen_seconds" doc:"The time since it last renewed its leases."`
	Shards      []int    `json:"shards"`
	Slots       int      `json:"slots"`
	SlotsUsed   int      `json:"slots_used"`
	Buffer      int64    `json:"buffer"`
	BufferUsed  int64    `json:"buffer_used"`
	Problems    []string `json:"problems"`
}

// Shard is one shard's lease and load.
type Shard struct {
	Shard              int     `json:"shard"`
	Owner              int64   `json:"owner" doc:"The ID of its live owner, or 0."`
	Epoch              int64   `json:"epoch"`
	Backlog            int64   `json:"backlog"`
	Held               int64   `json:"held"`
	Bytes              int64   `json:"bytes"`
	ReadyTenants       int64   `json:"ready_tenants"`
	Stalled            bool    `json:"stalled"`
	InboxRecords       int64   `json:"inbox_records"`
	InboxOldestSeconds float64 `json:"inbox_oldest_seconds"`
}

func (s *Service) Overview(ctx context.Context) (Overview, error) {
	view, err := s.view(ctx)
	if err != nil {
		return Overview{}, err
	}
	o, err := s.judged(ctx, view)
	if err != nil {
		return Overview{}, err
	}
	if err := s.readTotals(ctx, &o); err != nil {
		return Overview{}, fmt.Errorf("read the pool's totals: %w", err)
	}
	o.Caps, err = s.caps(ctx, view)
	return o, err
}

// judged is an overview without its totals.
func (s *Service) judged(ctx context.Context, view store.View) (Overview, error) {
	o := newOverview(view)
	err := s.withRules(ctx, func(rules *policy.Set) error {
		byDefault := policyOf(rules, PolicyQuery{}, view.Now)
		o.Paused, o.DefaultLimit, o.SharedCap = byDefault.Paused, byDefault.Limit, byDefault.SharedCap
		return nil
	})
	if err == nil {
		o.Verdict, err = s.judge(ctx, &o, view)
	}
	return o, err
}

func (s *Service) readTotals(ctx context.Context, o *Overview) error {
	pool, err := s.store.Pool(ctx)
	if err == nil {
		o.Definition = &pool
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if o.Totals, err = s.store.Totals(ctx); err != nil {
		return err
	}
	one := store.Page{Limit: 1}
	if _, o.Tenants, err = s.store.Tenants(ctx, store.TenantQuery{Sort: store.ByName, Page: one}); err != nil {
		return err
	}
	if _, o.WaitingTenants, err = s.store.Tenants(ctx, store.TenantQuery{Sort: store.ByName, Waiting: true, Page: one}); err != nil {
		return err
	}
	_, o.DeadLetters, err = s.store.DeadLetters(ctx, store.DeadFilter{}, one)
	return err
}

func newOverview(view store.View) Overview {
	o := Overview{Now: view.Now, Format: view.Format, Shards: make([]Shard, len(view.Shards))}
	o.Workers = mapped(view.Workers, func(w store.WorkerRow) Worker { return newWorker(view, w) })
	var inbox []store.InboxLag
	if lead, ok := liveWorker(view, view.Lead); ok && lead.Status.Lag != nil {
		lag := lead.Status.Lag
		o.Lag.MeasuredAt, o.Lag.Source, inbox = lag.At.UTC(), lag.Source, lag.Inbox
	}
	for i, row := range view.Shards {
		owner, _ := liveWorker(view, row.Owner)
		shard := Shard{
			Shard: i, Owner: int64(owner.ID), Epoch: row.Epoch, Backlog: row.Backlog, Held: row.Held,
			Bytes: row.Bytes, ReadyTenants: row.Ready, Stalled: row.Stalled,
		}
		if i < len(inbox) {
			shard.InboxRecords, shard.InboxOldestSeconds = inbox[i].Records, inbox[i].OldestSeconds
		}
		o.Shards[i] = shard
		o.Backlog += shard.Backlog
		o.Held += shard.Held
		o.Bytes += shard.Bytes
		o.Lag.ReadyTenants += shard.ReadyTenants
		o.Lag.InboxRecords += shard.InboxRecords
		o.Lag.InboxOldestSeconds = max(o.Lag.InboxOldestSeconds, shard.InboxOldestSeconds)
	}
	o.Problems = o.findProblems()
	if err := store.Known().CheckPool(view.Format); err != nil {
		o.Problems = append(o.Problems, err.Error())
	}
	return o
}

func newWorker(view store.View, w store.WorkerRow) Worker {
	shards := []int{}
	for i, row := range view.Shards {
		if row.Owner == w.ID {
			shards = append(shards, i)
		}
	}
	return Worker{
		ID: int64(w.ID), Name: w.Name, Version: w.Version, Format: w.Format, Shards: shards,
		Live: w.Live(view.Now), Leaving: w.Status.Leaving, Lead: view.Lead == w.ID,
		SeenSeconds: seconds(view.Now.Sub(w.SeenAt)),
		Slots:       w.Status.Slots, SlotsUsed: w.Status.SlotsUsed,
		Buffer: w.Status.Buffer, BufferUsed: w.Status.BufferUsed,
		Problems: mapped(w.Status.Problems, asText),
	}
}

func (o *Overview) running() bool {
	return slices.ContainsFunc(o.Workers, func(w Worker) bool { return w.Live })
}

func (o *Overview) findProblems() []string {
	if !o.running() {
		return []string{"no worker is running"}
	}
	var unowned, stalled int
	for _, shard := range o.Shards {
		if shard.Owner == 0 {
			unowned++
		} else if shard.Stalled {
			stalled++
		}
	}
	problems := []string{}
	if unowned > 0 {
		problems = append(problems, fmt.Sprintf("shards without a live owner: %d of %d", unowned, len(o.Shards)))
	}
	if stalled > 0 {
		problems = append(problems, fmt.Sprintf("shards that cannot read on, and so stop intake: %d of %d", stalled, len(o.Shards)))
	}
	return problems
}

func (s *Service) view(ctx context.Context) (store.View, error) {
	view, err := s.store.View(ctx)
	if err != nil {
		return store.View{}, fmt.Errorf("read the pool: %w", err)
	}
	view.Now = view.Now.UTC()
	return view, nil
}

func liveWorker(view store.View, id store.WorkerID) (store.WorkerRow, bool) {
	for _, w := range view.Workers {
		if w.ID == id && w.Live(view.Now) {
			return w, true
		}
	}
	return store.WorkerRow{}, false
}

// shardsOf lists the shards that have a live owner, and the others. Neither list is nil.
func shardsOf(view store.View) (owned, unowned []int) {
	owned, unowned = []int{}, []int{}
	for i, row := range view.Shards {
		if _, live := liveWorker(view, row.Owner); live {
			owned = append(owned, i)
		} else {
			unowned = append(unowned, i)
		}
	}
	return owned, unowned
}

// seconds rounds to milliseconds, and is never negative: the clocks behind d may differ a little.
func seconds(d time.Duration) float64 { return float64(max(d, 0).Milliseconds()) / 1000 }
