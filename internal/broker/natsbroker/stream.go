package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/broker"
)

// The version of the records' layout, kept in each stream's metadata.
const (
	keyFormat = "weir.format"
	format    = "1"
)

var errRecreated = errors.New("the stream was recreated")

// logStream is a stream of Weir's own, in which each subject is a log. An offset is a sequence.
type logStream struct {
	*client
	name string
	// prefix is a subject without its last token.
	prefix string
	// variable is the setting that decides prefix.
	variable string
	// known is the stream's identity when it was last seen, or 0.
	known atomic.Int64
}

func (s *logStream) subjects() string { return s.prefix + "*" }

func (s *logStream) config(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: s.name, Description: "Managed by Weir. Removing messages from it loses them.",
		Subjects: []string{s.subjects()}, Replicas: replicas, Storage: jetstream.FileStorage,
		Discard: jetstream.DiscardNew, AllowDirect: true, Metadata: map[string]string{keyFormat: format},
	}
}

// create returns the stream that it made, or that someone else did.
func (s *logStream) create(ctx context.Context, config jetstream.StreamConfig) (*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stream, err := s.js.CreateStream(ctx, config)
	switch {
	case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse):
		return s.streamInfo(ctx, s.name)
	case refused(err):
		return nil, mistake("NATS refuses stream %s on %s: change %s, or the account's limits: %w", s.name, s.subjects(), s.variable, err)
	case err != nil:
		return nil, fmt.Errorf("create stream %s: %w", s.name, err)
	}
	return stream.CachedInfo(), nil
}

func (s *logStream) ensure(ctx context.Context, replicas, payload int) error {
	info, err := s.streamInfo(ctx, s.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		info, err = s.create(ctx, s.config(replicas))
	}
	if err != nil {
		return err
	}
	s.note(info)
	return s.check(info.Config, payload)
}

// note remembers the stream's identity, and returns it.
func (s *logStream) note(info *jetstream.StreamInfo) int64 {
	now := identity(info)
	if before := s.known.Swap(now); before != 0 && before != now {
		s.log.Error("a stream of Weir's was deleted and has been recreated; the messages it held are lost", "stream", s.name)
	}
	return now
}

func (s *logStream) check(c jetstream.StreamConfig, payload int) error {
	if !slices.Equal(c.Subjects, []string{s.subjects()}) {
		return mistake("stream %s has the subjects %q, but %s makes them %s: change one to match the other", s.name, c.Subjects, s.variable, s.subjects())
	}
	if got, ok := c.Metadata[keyFormat]; ok && got != format {
		return mistake("stream %s has format %q, and this Weir reads %s: run the version that created it", s.name, got, format)
	}
	wrong := faults{
		{"retention must be limits", c.Retention != jetstream.LimitsPolicy},
		{"storage must be file", c.Storage != jetstream.FileStorage},
		{"max_age must be unlimited", c.MaxAge > 0},
		{"discard must be new", c.Discard != jetstream.DiscardNew && (c.MaxMsgs > 0 || c.MaxBytes > 0)},
		{"max_msgs_per_subject must be unlimited", c.MaxMsgsPerSubject > 0 && !c.DiscardNewPerSubject},
		{"max_msg_size must be unlimited", c.MaxMsgSize > 0 && int(c.MaxMsgSize) < payload},
		{"persist_mode must be default", c.PersistMode != jetstream.DefaultPersistMode},
		{"allow_direct must be on", !c.AllowDirect},
		{"deny_purge must be off", c.DenyPurge},
		{"no_ack must be off", c.NoAck},
		{"it must not be sealed", c.Sealed},
		{"it must have no subject_transform", c.SubjectTransform != nil},
	}.found()
	if len(wrong) > 0 {
		return mistake("stream %s would lose or stall messages: %s; change it with `nats stream edit`", s.name, strings.Join(wrong, ", "))
	}
	return nil
}

func (s *logStream) remove(ctx context.Context) error {
	s.known.Store(0)
	if err := s.js.DeleteStream(ctx, s.name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("delete stream %s: %w", s.name, err)
	}
	return nil
}

// endOf returns the position after the stream's last record.
func endOf(info *jetstream.StreamInfo) broker.Position {
	return broker.Position{Log: identity(info), Offset: int64(info.State.LastSeq) + 1}
}

// within reports whether at is a place in the stream, or its end.
func within(info *jetstream.StreamInfo, at broker.Position) bool {
	end := endOf(info)
	return at.Log == end.Log && at.Offset <= end.Offset
}
