package engine

import (
	"slices"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/inbox"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/consumer/internal/engine/saved"
)

// recover takes up where the last owner's last commit left off.
func (sh *shard) recover(state saved.Shard) {
	sh.inbox, sh.journal, sh.admission.cursor = state.Inbox, state.Journal, errand.CursorOf(state.Summary)
	if holds := state.Summary.Holds; holds != nil {
		sh.s.sink.account.Inherit(*holds)
	}
	sh.trims.Inherit(state.Summary.Garbage)
	for i := range state.Tenants {
		sh.restore(&state.Tenants[i])
	}
	for name, open := range sh.journal.All {
		if open > 0 {
			sh.lane(name).readmit()
		}
	}
	sh.reopen(sh.inbox.Records(), func() { sh.start(state.Tenants) })
}

// restore is the counterpart of lane.save.
func (sh *shard) restore(t *saved.Tenant) *lane {
	l := sh.makeLane(t.Name, t.Limits, retry.New(t.Endpoint, t.Failure))
	l.own, l.waitingOn, l.row.hasState, l.row.keptUntil = t.Own, t.WaitingOn, true, t.KeptUntil
	l.setPolicy()
	sh.add(l)
	l.queue.Restore(t.Queue, t.Oldest)
	if t.Queue.Indexed.Count > 0 || t.Queue.Open > 0 && !sh.journal.Has(t.Name) || l.remembersUntil() > sh.s.now {
		l.readmit()
	}
	// What was charged for a crash must be stored, or the owner after this one charges it later.
	if t.Account.Prepaid != nil || t.Queue.Open > 0 {
		l.markStale()
	}
	return l
}

// readmit is for a lane that was active with its last owner. Its messages must find it again.
func (l *lane) readmit() {
	if l.kin != nil {
		l.kin.admitted = true
	}
}

// reopen reads the messages that were open back from the inbox, a few records at a time.
func (sh *shard) reopen(records []*inbox.Record, then func()) {
	if len(records) == 0 {
		then()
		return
	}
	sh.fetch(slices.Values(records), func(some []*inbox.Record, found []*inbox.Contents) {
		for n, record := range some {
			record.Resume(sh.s.now)
			for i := range record.Opened() {
				a := fifo.Arrival{Record: record, Index: i, Message: found[n].Message(i)}
				if a.Message == nil {
					record.Close(i)
				} else if l := sh.laneOf(a.Message); !l.queue.Reopen(a) {
					l.enter(a)
				}
			}
		}
		sh.reopen(records[len(some):], then)
	})
}

func (sh *shard) start(tenants []saved.Tenant) {
	for i := range tenants {
		t := &tenants[i]
		l := sh.lanes[t.Name]
		if !sh.journal.Has(t.Name) {
			l.expectOpen(t.Queue.Open)
		}
		if t.MaxBacklog != l.policy.MaxBacklog {
			l.cutBacklog()
		}
	}
	for name, open := range sh.journal.All {
		if open > 0 {
			sh.lane(name).expectOpen(open)
		}
	}
	sh.borrow()
	sh.phase, sh.saving.recovered, sh.saving.changed = running, true, true
	sh.touchAll()
	sh.listDormant()
	sh.io.Follow(sh.admission.cursor, func(o *errand.Offer) { sh.admission.offer = o })
}

// expectOpen counts as lost the messages that the last owner had open, and the inbox no longer has.
func (l *lane) expectOpen(count int64) {
	if missing := count - l.queue.Count().Open(); missing > 0 {
		l.lose(missing, "inbox")
	}
}
