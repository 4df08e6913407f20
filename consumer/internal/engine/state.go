package engine

import (
	"fmt"
	"math"

	"github.com/weir/weir/internal/message/codec"
)

// stateFormat is the version of a shard's and a lane's stored state.
const stateFormat = 1

// routing describes how messages are dealt to shards. Marks prove nothing once it has changed.
func (s *session) routing() string { return fmt.Sprintf("%d %s", s.Pool.Shards, s.Pool.TenantFrom) }

// encode stores all but the cursor, which is in the shard's summary.
func (in *inbox) encode(routing string) []byte {
	w := codec.Writer{stateFormat}
	w.Text(routing)
	w.Int(in.lastSeq)
	w.Count(len(in.marks))
	for partition, m := range in.marks {
		w.Text(partition)
		w.Int(m.offset)
		w.Int(m.time)
	}
	w.Count(len(in.records))
	var offset, seq int64
	for _, rec := range in.records {
		w.Int(rec.offset - offset)
		w.Int(rec.firstSeq - seq)
		w.Uint(uint64(rec.sum))
		w.Count(rec.size)
		w.Int(rec.weight)
		rec.open.write(&w)
		offset, seq = rec.offset, rec.firstSeq
	}
	return w
}

func decodeInbox(data []byte, routing string) (inbox, error) {
	in := inbox{marks: make(map[string]*mark)}
	if len(data) == 0 {
		return in, nil
	}
	r := codec.Open(data, stateFormat)
	sameRouting := r.Text() == routing
	in.lastSeq = r.Int()
	for range r.Count() {
		partition, m := r.Text(), &mark{offset: r.Int(), time: r.Int()}
		if sameRouting {
			in.marks[partition] = m
		}
	}
	var offset, seq int64
	for range r.Count() {
		offset, seq = offset+r.Int(), seq+r.Int()
		rec := &openRecord{offset: offset, firstSeq: seq, sum: uint32(r.Uint()), size: int(r.Uint()), weight: r.Int()}
		rec.open = readBitset(&r)
		in.records = append(in.records, rec)
	}
	return in, r.Close()
}

// laneState is what a lane's next owner needs beside the limiter.
type laneState struct {
	prepaid []int64
	indexed tally
	// open counts the messages that the next owner should find in the inbox.
	open                      int64
	lastIndexed, purgeThrough int64
	// maxBacklog is the maximum that the backlog was cut down to, or -1 while it is being cut.
	maxBacklog int64
	notBefore  instant
	pace       float64
	progress
}

// progress is what has happened to messages that are still stored. Runs themselves do not change.
type progress struct {
	// done lists the finished entries of partly finished runs, by the runs' first seq.
	done map[int64]bitset
	// retries are by seq.
	retries map[int64]retry
}

type retry struct {
	attempts  int
	notBefore instant
}

func (st *laneState) encode() []byte {
	w := append(make(codec.Writer, 0, 32), stateFormat)
	w.Count(len(st.prepaid))
	for _, units := range st.prepaid {
		w.Int(units)
	}
	for _, v := range []int64{
		st.indexed.count, st.indexed.cost, st.indexed.bytes, st.open, st.lastIndexed, st.purgeThrough, st.maxBacklog, int64(st.notBefore),
	} {
		w.Int(v)
	}
	w.Uint(math.Float64bits(st.pace))
	w.Count(len(st.done))
	for first, done := range st.done {
		w.Int(first)
		done.write(&w)
	}
	w.Count(len(st.retries))
	for seq, r := range st.retries {
		w.Int(seq)
		w.Count(r.attempts)
		w.Int(int64(r.notBefore))
	}
	return w
}

func decodeLaneState(data []byte) (laneState, error) {
	var st laneState
	r := codec.Open(data, stateFormat)
	for range r.Count() {
		st.prepaid = append(st.prepaid, r.Int())
	}
	st.indexed = tally{count: r.Int(), cost: r.Int(), bytes: r.Int()}
	st.open, st.lastIndexed, st.purgeThrough, st.maxBacklog, st.notBefore = r.Int(), r.Int(), r.Int(), r.Int(), instant(r.Int())
	st.pace = math.Float64frombits(r.Uint())
	for range r.Count() {
		st.setDone(r.Int(), readBitset(&r))
	}
	for range r.Count() {
		st.setRetry(r.Int(), retry{attempts: int(r.Uint()), notBefore: instant(r.Int())})
	}
	return st, r.Close()
}

func (p *progress) setDone(first int64, done bitset) {
	if p.done == nil {
		p.done = make(map[int64]bitset)
	}
	p.done[first] = done
}

func (p *progress) setRetry(seq int64, r retry) {
	if p.retries == nil {
		p.retries = make(map[int64]retry)
	}
	p.retries[seq] = r
}
