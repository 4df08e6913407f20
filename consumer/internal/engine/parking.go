package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
)

// rereadBytes is how much of the inbox a shard reads again in one call.
const rereadBytes = 512 << 10

// While a flood arrives faster than surgeRate, copying it to the delay log would compete with
// intake, which everybody waits for. So it stays parked until a lull, or for up to longestSurge.
const (
	surgeRate    = 10000
	surgeLull    = 100 * time.Millisecond
	longestSurge = 20 * time.Second
)

// parking lets a shard read past a flood. The inbox is durable, so messages of a lane that has
// used up its memory are left there, and read again as fast as that lane sends or defers them.
type parking struct {
	// toReread are the records with parked messages, in order; reread, the first of them, in memory.
	toReread leaky.Queue[*openRecord]
	reread   leaky.Queue[rereadRecord]
	// rereadSize adds up the weights of reread.
	rereadSize int64
	rereading  bool
	// surge measures how fast messages are being parked, since surgeStart.
	surge      rateMeter
	surgeStart instant
	parkedAt   instant
}

type rereadRecord struct {
	*openRecord
	contents contents
}

func (sh *shard) parkedMore(n int) {
	now := sh.s.now
	if now.sub(sh.parkedAt) > surgeLull && sh.count[parked].count <= int64(n) {
		sh.surgeStart = now
	}
	sh.parkedAt = now
	sh.surge.add(now, int64(n))
}

// surging reports whether a parked message of this lane had better stay where it is for now.
func (sh *shard) surging(l *lane) bool {
	now := sh.s.now
	return l.waitingOn == store.WaitingOnLimit && l.unexpanded() && l.count[parked].count == sh.count[parked].count &&
		now.sub(sh.parkedAt) < surgeLull && now.sub(sh.surgeStart) < longestSurge &&
		len(sh.records) < maxOpenRecords/2 && sh.surge.perSecond(now) > surgeRate
}

// unpark loads parked messages in inbox order, until it meets one whose lane has no room.
func (sh *shard) unpark() {
	defer sh.startReread()
	for sh.reread.Len() > 0 {
		rec := sh.reread.At(0)
		for i := range rec.parked.all() {
			m := rec.contents.messages[i]
			l := sh.lane(m.Tenant)
			if sh.surging(l) {
				sh.wantsRoom()
				return
			}
			if sh.s.buffer.above(openPart, 3) || !sh.s.buffer.fits(l, openPart) {
				if l.count[outbound].count > 0 {
					sh.wantAppend(l, sh.s.now)
				}
				sh.wantsRoom()
				return
			}
			it := newItem(rec.openRecord, i, m)
			rec.parked.remove(i)
			l.move(&it.entry, parked, -1)
			l.load(it)
			if it.seq <= l.purgeThrough {
				l.discard(it, "purged", true)
			}
			l.markDirty()
			sh.s.touch(l)
		}
		sh.rereadSize -= sh.reread.Pop().weight
	}
}

func (sh *shard) startReread() {
	if sh.rereading || sh.toReread.Len() == 0 || sh.rereadSize > rereadBytes/2 {
		return
	}
	var records []*openRecord
	for bytes := int64(0); sh.toReread.Len() > 0 && bytes < rereadBytes; {
		records = append(records, sh.toReread.Pop())
		bytes += records[len(records)-1].weight
	}
	sh.rereading = true
	sh.s.running.Go(func() {
		if found, ok := sh.fetch(records); ok {
			sh.s.post(func() { sh.rereadDone(records, found) })
		}
	})
}

func (sh *shard) rereadDone(records []*openRecord, found []*contents) {
	sh.rereading = false
	for i, rec := range records {
		if found[i] == nil || found[i].missing.len > 0 && rec.parksAny(found[i].missing) {
			// Whose messages these were is known only by comparing each lane with its stored count.
			sh.s.Log.Error("parked messages are missing; reloading the shard to count them", "shard", sh.number)
			sh.drain()
			return
		}
		sh.reread.Push(rereadRecord{rec, *found[i]})
		sh.rereadSize += rec.weight
	}
}

func (rec *openRecord) parksAny(indexes bitset) bool {
	for i := range indexes.all() {
		if rec.parked.has(i) {
			return true
		}
	}
	return false
}

// fetch reads records again, beside the loop. An element is nil if its record is gone.
func (sh *shard) fetch(records []*openRecord) (found []*contents, ok bool) {
	offsets := make([]int64, len(records))
	for i, rec := range records {
		offsets[i] = rec.offset
	}
	ok = sh.retry("inbox reread", func(ctx context.Context) error {
		data, err := sh.s.Broker.Inbox().Fetch(ctx, sh.number, offsets)
		if err != nil {
			return fmt.Errorf("read the inbox: %w", err)
		}
		found = make([]*contents, len(records))
		for i, rec := range records {
			if len(data[i]) != rec.size {
				continue
			}
			c, err := sh.decode(ctx, data[i])
			if err != nil {
				return err
			}
			if c.sum == rec.sum {
				found[i] = &c
			}
		}
		return nil
	})
	return found, ok
}
