package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// The version of the records' layout, kept in each stream's metadata.
const (
	keyFormat = "weir.format"
	format    = "1"
)

// annotateAgain is the wait after a stream's metadata could not be written.
const annotateAgain = 10 * time.Minute

var errRecreated = errors.New("the stream was recreated")

// logStream is a stream of Weir's own, in which each subject is a log. An offset is a sequence.
type logStream struct {
	*client
	name string
	// prefix is a subject without its last token.
	prefix string
	// variable is the setting that decides prefix.
	variable string
	// seen is the last sighting, if any.
	seen           atomic.Pointer[sighting]
	annotateFailed atomic.Pointer[time.Time]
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

// ensure returns a stream that is fit to use, after creating it if need be.
func (s *logStream) ensure(ctx context.Context, replicas, payload int) (*jetstream.StreamInfo, error) {
	info, err := s.streamInfo(ctx, s.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		info, err = s.create(ctx, s.config(replicas))
	}
	if err != nil {
		return nil, err
	}
	s.see(info)
	return info, s.check(info.Config, payload)
}

// unused reports whether an operator made the stream, and no worker has run on it.
func unused(info *jetstream.StreamInfo) bool {
	return info.State.LastSeq == 0 && info.Config.Metadata[keyFormat] == "" && info.Config.Metadata[keyIdentity] == ""
}

// annotate puts notes and the stream's identity in its metadata, unless they are there. The pool
// works without them until something rare happens, so a failure is only a warning.
func (s *logStream) annotate(ctx context.Context, info *jetstream.StreamInfo, notes map[string]string) {
	config := info.Config
	config.Metadata = merged(config.Metadata, notes, map[string]string{keyIdentity: strconv.FormatInt(s.identify(info), 10)})
	if failed := s.annotateFailed.Load(); maps.Equal(config.Metadata, info.Config.Metadata) || failed != nil && time.Since(*failed) < annotateAgain {
		return
	}
	// A user who may not edit the stream gets no answer.
	briefly, cancel := context.WithTimeout(ctx, patience/5)
	defer cancel()
	if _, err := s.js.UpdateStream(briefly, config); err != nil && ctx.Err() == nil {
		s.annotateFailed.Store(new(time.Now()))
		s.log.Warn("could not write to a stream's metadata: check the permissions in docs/nats.md", "stream", s.name, "error", err)
	}
}

// merged returns a new map, in which a later value replaces an earlier one.
func merged(all ...map[string]string) map[string]string {
	sum := map[string]string{}
	for _, one := range all {
		maps.Copy(sum, one)
	}
	return sum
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
	s.seen.Store(nil)
	if err := s.js.DeleteStream(ctx, s.name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("delete stream %s: %w", s.name, err)
	}
	return nil
}
