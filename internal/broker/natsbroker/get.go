package natsbroker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"
)

const (
	// minRun is the fewest adjacent offsets worth a batch, for which the server counts what follows.
	// Once a trim has left a hole in the stream, it does so by walking a block of some 20,000 records.
	minRun     = 100
	maxRun     = 1000
	batchBytes = 1 << 20
	// directWindow requests of up to batchBytes each stay below what the server buffers for a client.
	directWindow = 32
)

// stored is a record as the stream holds it.
type stored struct {
	offset  int64
	subject string
	header  nats.Header
	data    []byte
}

// get returns the subject's records by offset. Those it leaves out are certainly gone.
func (s *logStream) get(ctx context.Context, subject string, offsets []int64) (map[int64]stored, error) {
	found, missing := make(map[int64]stored, len(offsets)), make(map[int64]bool, len(offsets))
	for _, offset := range offsets {
		if offset > 0 {
			missing[offset] = true
		}
	}
	keep := func(record stored) {
		if missing[record.offset] && record.subject == subject {
			found[record.offset] = record
			delete(missing, record.offset)
		}
	}
	// A batch may stop at its byte limit, so ask again for as long as it helps.
	for len(missing) > 0 {
		before, wanted := len(found), slices.Sorted(maps.Keys(missing))
		if err := s.getDirect(ctx, wanted, keep); err != nil {
			return nil, fmt.Errorf("read stream %s: %w", s.name, err)
		}
		for len(found) == before && len(wanted) > 0 {
			rest, err := s.seek(ctx, subject, func(*jetstream.StreamInfo) int64 { return wanted[0] })
			if err != nil {
				return nil, fmt.Errorf("look for a missing record of stream %s: %w", s.name, err)
			}
			keep(rest.first)
			for ; len(wanted) > 0 && (rest.records == 0 || wanted[0] <= rest.first.offset); wanted = wanted[1:] {
				delete(missing, wanted[0])
			}
		}
	}
	return found, nil
}

// run is adjacent offsets.
type run struct {
	first int64
	n     int
}

func runsOf(offsets []int64) (runs []run) {
	for len(offsets) > 0 {
		n := 1
		for n < min(len(offsets), maxRun) && offsets[n] == offsets[0]+int64(n) {
			n++
		}
		if n < minRun {
			n = 1
		}
		runs, offsets = append(runs, run{offsets[0], n}), offsets[n:]
	}
	return runs
}

// getDirect asks any replica. That is fast, but a miss proves nothing: the replica may be behind.
func (s *logStream) getDirect(ctx context.Context, offsets []int64, keep func(stored)) error {
	runs, subject := runsOf(offsets), s.directGet()
	return s.run(ctx, pipeline{
		requests: len(runs), window: directWindow, extraReplies: len(offsets),
		request: func(i int) *nats.Msg {
			if runs[i].n == 1 {
				return &nats.Msg{Subject: subject, Data: fmt.Appendf(nil, `{"seq":%d}`, runs[i].first)}
			}
			return &nats.Msg{Subject: subject, Data: fmt.Appendf(nil, `{"seq":%d,"batch":%d,"max_bytes":%d}`, runs[i].first, runs[i].n, batchBytes)}
		},
		reply: func(i int, msg *nats.Msg) (bool, error) {
			record, isRecord := parseStored(msg)
			if isRecord {
				keep(record)
			}
			return !isRecord || runs[i].n == 1, nil
		},
	})
}

// serverHeader returns the last value, since the server's own come after the stored ones.
func serverHeader(header nats.Header, name string) string {
	if values := header[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// parseStored reads a reply to a direct get, unless it is a status report.
func parseStored(msg *nats.Msg) (record stored, ok bool) {
	offset, err := strconv.ParseInt(serverHeader(msg.Header, jetstream.SequenceHeader), 10, 64)
	return stored{offset: offset, subject: serverHeader(msg.Header, jetstream.SubjectHeader), header: msg.Header, data: msg.Data}, err == nil
}

func (s *logStream) directGet() string { return s.api + "DIRECT.GET." + s.name }

// answer is the JSON that the server replies with to a publish or an API request.
type answer struct {
	Error    *jetstream.APIError `json:"error"`
	Stream   string              `json:"stream"`
	Sequence int64               `json:"seq"`
}

func parseAnswer(msg *nats.Msg) (a answer, err error) {
	if status(msg) == statusNoResponders {
		return a, nats.ErrNoResponders
	}
	// Nearly every answer acknowledges a publish, and gjson reads those several times faster.
	if bytes.HasPrefix(msg.Data, []byte(`{"stream":`)) && !gjson.GetBytes(msg.Data, "error").Exists() {
		return answer{Stream: gjson.GetBytes(msg.Data, "stream").Str, Sequence: gjson.GetBytes(msg.Data, "seq").Int()}, nil
	}
	if err := json.Unmarshal(msg.Data, &a); err != nil {
		return a, fmt.Errorf("read the server's answer: %w", err)
	}
	if a.Error != nil {
		return a, a.Error
	}
	return a, nil
}
