package natsbroker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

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
	// apiWindow keeps Weir's share of the server's API queue small.
	apiWindow = 16
)

// stored is a record as the stream holds it.
type stored struct {
	subject string
	header  nats.Header
	data    []byte
	time    time.Time
}

// get returns the subject's records by offset. Those it leaves out are gone, says the leader.
func (s *logStream) get(ctx context.Context, subject string, offsets []int64) (map[int64]stored, error) {
	found, missing := make(map[int64]stored, len(offsets)), make(map[int64]bool, len(offsets))
	for _, offset := range offsets {
		if offset > 0 {
			missing[offset] = true
		}
	}
	keep := func(offset int64, record stored) {
		if missing[offset] && record.subject == subject {
			found[offset] = record
			delete(missing, offset)
		}
	}
	// A batch may stop at its byte limit, so ask again for as long as it helps.
	for before := -1; len(found) > before; {
		before = len(found)
		if err := s.getDirect(ctx, slices.Sorted(maps.Keys(missing)), keep); err != nil {
			return nil, fmt.Errorf("read stream %s: %w", s.name, err)
		}
	}
	if err := s.getFromLeader(ctx, slices.Sorted(maps.Keys(missing)), keep); err != nil {
		return nil, fmt.Errorf("read stream %s from its leader: %w", s.name, err)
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
func (s *logStream) getDirect(ctx context.Context, offsets []int64, keep func(int64, stored)) error {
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
			offset, err := strconv.ParseInt(serverHeader(msg, jetstream.SequenceHeader), 10, 64)
			isRecord := err == nil
			if isRecord {
				keep(offset, stored{subject: serverHeader(msg, jetstream.SubjectHeader), header: msg.Header, data: msg.Data})
			}
			return !isRecord || runs[i].n == 1, nil
		},
	})
}

// serverHeader returns the last value, since the server's own come after the stored ones.
func serverHeader(msg *nats.Msg, name string) string {
	if values := msg.Header[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (s *logStream) getFromLeader(ctx context.Context, offsets []int64, keep func(int64, stored)) error {
	return s.run(ctx, pipeline{
		requests: len(offsets), window: apiWindow,
		request: func(i int) *nats.Msg {
			return &nats.Msg{Subject: s.leaderGet(), Data: fmt.Appendf(nil, `{"seq":%d}`, offsets[i])}
		},
		reply: func(i int, msg *nats.Msg) (bool, error) {
			record, ok, err := parseStored(msg)
			if ok {
				keep(offsets[i], record)
			}
			return true, err
		},
	})
}

func (s *logStream) directGet() string { return s.api + "DIRECT.GET." + s.name }

// leaderGet is the request that only the leader answers. The jetstream package avoids it where it can.
func (s *logStream) leaderGet() string { return s.api + "STREAM.MSG.GET." + s.name }

// answer is the JSON that the server replies with to a publish, a get or a purge.
type answer struct {
	Error    *jetstream.APIError `json:"error"`
	Stream   string              `json:"stream"`
	Sequence int64               `json:"seq"`
	Message  *struct {
		Subject string    `json:"subject"`
		Header  []byte    `json:"hdrs"`
		Data    []byte    `json:"data"`
		Time    time.Time `json:"time"`
	} `json:"message"`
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

func parseStored(msg *nats.Msg) (record stored, ok bool, err error) {
	a, err := parseAnswer(msg)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return stored{}, false, nil
	case err != nil:
		return stored{}, false, err
	case a.Message == nil:
		return stored{}, false, errors.New("the server's answer holds no message")
	}
	// Only a record that is not Weir's has no readable header, and the caller rejects it for that.
	header, _ := nats.DecodeHeadersMsg(a.Message.Header)
	return stored{subject: a.Message.Subject, header: header, data: a.Message.Data, time: a.Message.Time}, true, nil
}
