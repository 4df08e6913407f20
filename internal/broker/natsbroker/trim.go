package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
)

const (
	// purgeSpan is how many later records, of any subject, make a purge worth avoiding: it loads
	// every block that holds the subject, past its bound too, and stops all appends meanwhile.
	purgeSpan = 20_000
	// deleteRatio is about how many later records cost a purge what one delete costs.
	deleteRatio = 500
	maxPage     = 256

	errCodeNoSuchSequence = 10043
	errCodeDeleteFailed   = 10057
)

func (in *inbox) Trim(ctx context.Context, shard int, below broker.Position) error {
	return in.trim(ctx, in.subject(shard), below)
}

func (d *delayLog) Trim(ctx context.Context, _ int, tenant string, below broker.Position) error {
	return d.trim(ctx, d.subject(tenant), below)
}

// trim removes the subject's records before below: one by one if they are few against what
// follows them, else with a purge.
func (s *logStream) trim(ctx context.Context, subject string, below broker.Position) error {
	// A purge up to sequence 0, and on some servers 1, takes the whole subject.
	if below.Offset < 2 {
		return nil
	}
	info, err := s.streamInfo(ctx, s.name)
	if err != nil || !within(info, below) {
		return err
	}
	var doomed []int64
	few := false
	if later := endOf(info).Offset - below.Offset; later > purgeSpan {
		doomed, few, err = s.listFew(ctx, subject, below.Offset, int(later/deleteRatio))
	}
	if err == nil && few {
		err = s.deleteEach(ctx, doomed)
	} else if err == nil {
		err = s.purge(ctx, subject, below.Offset)
	}
	if err != nil {
		return fmt.Errorf("trim stream %s: %w", s.name, err)
	}
	return nil
}

func (s *logStream) purge(ctx context.Context, subject string, below int64) error {
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	msg, err := s.conn.RequestWithContext(ctx, s.api+"STREAM.PURGE."+s.name, fmt.Appendf(nil, `{"filter":%q,"seq":%d}`, subject, below))
	if err == nil {
		_, err = parseAnswer(msg)
	}
	return err
}

// listFew returns the subject's offsets before below, if they are about most or fewer and the
// subject goes on after them. Any replica may answer: one that has a later record has them all.
func (s *logStream) listFew(ctx context.Context, subject string, below int64, most int) (offsets []int64, ok bool, err error) {
	for from, page := int64(1), 8; len(offsets) <= most; page = min(4*page, maxPage) {
		before := from
		request := fmt.Sprintf(`{"seq":%d,"next_by_subj":%q,"batch":%d,"max_bytes":%d}`, from, subject, page, batchBytes)
		err := s.ask(ctx, page+1, s.directGet(), request, func(msg *nats.Msg) (bool, error) {
			offset, err := strconv.ParseInt(serverHeader(msg, jetstream.SequenceHeader), 10, 64)
			if isRecord := err == nil; !isRecord {
				return true, nil
			}
			if from = offset + 1; offset < below {
				offsets = append(offsets, offset)
			} else {
				ok = true
			}
			return false, nil
		})
		if err != nil || ok || from == before {
			return offsets, ok, err
		}
	}
	return nil, false, nil
}

func (s *logStream) deleteEach(ctx context.Context, offsets []int64) error {
	return s.run(ctx, pipeline{
		requests: len(offsets), window: apiWindow,
		request: func(i int) *nats.Msg {
			return &nats.Msg{Subject: s.api + "STREAM.MSG.DELETE." + s.name, Data: fmt.Appendf(nil, `{"seq":%d,"no_erase":true}`, offsets[i])}
		},
		reply: func(_ int, msg *nats.Msg) (bool, error) {
			_, err := parseAnswer(msg)
			// A replica that is behind lists records that are gone already.
			var api *jetstream.APIError
			if errors.As(err, &api) && (api.ErrorCode == errCodeNoSuchSequence ||
				api.ErrorCode == errCodeDeleteFailed && api.Description == "no message found") {
				return true, nil
			}
			return true, err
		},
	})
}
