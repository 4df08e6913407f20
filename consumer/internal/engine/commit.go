package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

const (
	// commitEvery is the tick. When something waits for a commit, it comes after urgentCommitAfter.
	commitEvery, urgentCommitAfter = 250 * time.Millisecond, 40 * time.Millisecond
	// refusedRetry is how often changes that the store has refused are offered again.
	refusedRetry = time.Second
)

// commits stores the worker's state, one commit at a time.
type commits struct {
	number       int64
	startedAt    when.Instant
	busy, urgent bool
	// doubted are the parts of refused commits. They are tried in halves, to find the shard at
	// fault, and in turn with ordinary commits. So are changes that had to wait for their receipts.
	// retried says that the last commit was such a try.
	doubted []doubt
	retried bool
}

type doubt struct {
	sets    []*changeSet
	retryAt when.Instant
	// receipt is the number of the last receipt that has to be stored first.
	receipt int64
}

// doubts reports whether changes of that shard wait to be tried again.
func (c *commits) doubts(shard int) bool {
	return slices.ContainsFunc(c.doubted, func(d doubt) bool {
		return slices.ContainsFunc(d.sets, func(set *changeSet) bool { return set.shard.number == shard })
	})
}

// commitRows is the size past which a commit takes only what it must. Postgres writes that many
// rows in about a thirtieth of the lease's TTL, or less. More than 4,096 would be no cheaper, and
// several commits' worth of new lanes are in memory at a time.
func (s *session) commitRows() int { return min(int(s.cfg.Info.TTL/time.Millisecond), 4096) }

// commitIsFull reports whether changes have to be stored before more messages are admitted.
func (s *session) commitIsFull() bool {
	rows := 0
	for _, sh := range s.shards {
		if !sh.refused() {
			rows += sh.rows()
		}
	}
	return rows >= s.commitRows()
}

func (s *session) startCommit() {
	c := &s.commits
	if c.busy {
		return
	}
	retry := slices.IndexFunc(c.doubted, func(d doubt) bool { return d.retryAt <= s.now && d.receipt <= s.receipts.stored })
	wait := min(commitEvery, s.cfg.Info.TTL/8)
	if c.urgent || retry >= 0 || slices.ContainsFunc(s.shards, (*shard).drained) {
		wait = urgentCommitAfter
	}
	if !s.await(c.startedAt.Add(wait)) {
		return
	}
	c.number, c.startedAt, c.busy = c.number+1, s.now, true
	commit := &store.Commit{Worker: s.id, Number: c.number, RaiseFormat: max(s.caps.format(), s.classFormat(), s.packFormat())}
	var sets []*changeSet
	if c.retried = retry >= 0 && !c.retried; c.retried {
		sets = c.doubted[retry].sets
		c.doubted = slices.Delete(c.doubted, retry, retry+1)
	} else {
		c.urgent = false
		sets = s.holdForReceipts(s.takeChanges())
		s.planLeases(commit)
	}
	commit.Status = s.status() // with the loans that those changes have made
	for _, set := range sets {
		if set.changes != nil {
			commit.Shards = append(commit.Shards, *set.changes)
		}
		if set.release {
			commit.Release = append(commit.Release, set.shard.number)
		}
	}
	s.io.Commit(commit, func(receipt errand.Receipt, err error) {
		switch c.busy = false; {
		case errors.Is(err, store.ErrRefused):
			s.refused(sets, err)
		case commit.Leave:
			s.end(nil) // a repeat of it is fenced
		case err != nil:
			s.end(err)
		default:
			s.confirmed(sets, receipt)
		}
	})
}

// takeChanges takes the changes of as many shards as fit one commit. The others go first next time.
func (s *session) takeChanges() (sets []*changeSet) {
	rows := 0
	var taken, left []*shard
	for _, sh := range s.shards {
		switch {
		case sh.saving.pending != nil:
			left = append(left, sh)
		case rows >= s.commitRows():
			left, s.commits.urgent = append(left, sh), true
		default:
			set := sh.takeChanges(s.commitRows() - rows)
			sets, taken, rows = append(sets, set), append(taken, sh), rows+set.rows
		}
	}
	s.shards = append(left, taken...)
	for _, set := range sets {
		if set.release {
			set.shard.close()
		}
	}
	return sets
}

// holdForReceipts returns the sets whose receipts are stored, and keeps the others until they are.
func (s *session) holdForReceipts(sets []*changeSet) (free []*changeSet) {
	var held doubt
	for _, set := range sets {
		if last := set.shard.saving.receipt; last > s.receipts.stored {
			held.sets, held.receipt = append(held.sets, set), max(held.receipt, last)
		} else {
			free = append(free, set)
		}
	}
	if held.sets != nil {
		s.commits.doubted = append(s.commits.doubted, held)
	}
	return free
}

func (s *session) confirmed(sets []*changeSet, receipt errand.Receipt) {
	s.cfg.Health.Report("store", nil)
	s.clock.Observe(receipt.View, receipt.Sent.Pool, receipt.Received, len(s.shards) == 0)
	var added store.Counters
	for _, set := range sets {
		if set.confirm(); set.changes != nil {
			added.Add(set.changes.Added())
		}
	}
	s.cfg.Observer.Committed(receipt.Received.Sub(receipt.Sent.Pool), added)
	s.renewed(receipt.View, receipt.Sent)
	s.poll(receipt.View.Version)
}

// refused keeps one shard's trouble its own. The store does not say whose changes it will not take.
func (s *session) refused(sets []*changeSet, err error) {
	again := func(sets []*changeSet, after time.Duration) {
		if len(sets) > 0 {
			s.commits.doubted = append(s.commits.doubted, doubt{sets: sets, retryAt: s.now.Add(after)})
		}
	}
	var suspects, empty []*changeSet
	for _, set := range sets {
		if set.changes != nil {
			suspects = append(suspects, set)
		} else {
			empty = append(empty, set)
		}
	}
	switch half := len(suspects) / 2; len(suspects) {
	case 0:
		s.cfg.Health.Report("store", fmt.Errorf("commit: %w", err))
		again(empty, refusedRetry)
		return
	case 1:
		suspects[0].refuse(err)
		again(suspects, refusedRetry)
	default:
		again(suspects[:half], 0)
		again(suspects[half:], 0)
	}
	again(empty, 0)
}
