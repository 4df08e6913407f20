package natsbroker

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/finding"
)

const (
	fixConnection = "check that NATS runs, and WEIR_NATS_URL with its credentials and TLS settings"
	fixPermission = "give the NATS user the permissions in docs/nats.md"
	fixAsStated   = "change what is named; docs/nats.md lists what Weir needs"
)

// inspection asks one thing at a time, and only reads.
type inspection struct {
	*Broker
	finding.Report
	refusals chan error
	// missing are those of Weir's streams that a worker would create.
	missing []*logStream
	// held is the bytes in Weir's streams, and replicas the source's count, or 0 if it is unknown.
	held     uint64
	replicas int
}

func inspect(cfg Config, r finding.Report, checks func(*inspection)) {
	b, err := newBroker(cfg)
	if r.Failed("connection", err, fixConnection) {
		return
	}
	defer b.Close()
	in := &inspection{Broker: b, Report: r, refusals: make(chan error, 16)}
	// On a caller's own connection, a forbidden request shows as a time-out.
	if cfg.Conn == nil {
		b.conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if errors.Is(err, nats.ErrPermissionViolation) && len(in.refusals) < cap(in.refusals) {
				in.refusals <- err
			}
		})
	}
	r.OK("connection", "%s", b.conn.ConnectedAddr())
	checks(in)
}

// Inspect reports what Open would refuse, and what could lose messages. It changes nothing.
func Inspect(ctx context.Context, cfg Config, delayMaxBytes int64, r finding.Report) {
	inspect(cfg, r, func(in *inspection) {
		if !in.Failed("version", in.checkServer(), fixAsStated) {
			in.OK("version", "%s", in.conn.ConnectedServerVersion())
		}
		account, accountErr := look(ctx, in, in.js.AccountInfo)
		switch {
		case errors.Is(accountErr, nats.ErrPermissionViolation) && strings.Contains(accountErr.Error(), "Subscription"):
			in.Failed("permissions", fmt.Errorf("no answer can arrive, so nothing more was checked: %w", accountErr), fixPermission)
			return
		case errors.Is(accountErr, nats.ErrPermissionViolation):
			in.Warn("account limits", "this user cannot see them", "allow publishing to "+in.api+"INFO; workers do not need it")
		case in.Failed("JetStream", accountErr, "enable JetStream for the server and the account, and check WEIR_NATS_DOMAIN"):
			return
		default:
			in.OK("JetStream", "enabled")
		}
		stream := in.inspectSource(ctx, cfg.StartLatest)
		if !in.Failed("max_payload", in.checkPayload(), fixAsStated) {
			in.OK("max_payload", "%s; a message of nearly that size waits in Postgres", humanize.IBytes(uint64(in.payload.Load())))
		}
		in.inspectLog(ctx, "inbox", in.inbox.logStream)
		in.inspectLog(ctx, "delay log", in.delay.logStream)
		if stream != nil {
			in.inspectConsumer(ctx, stream)
		}
		if accountErr == nil {
			in.inspectAccount(account, cfg.Shards, delayMaxBytes)
		}
		in.inspectPermissions(ctx, in.subjectsUsed())
	})
}

// InspectSink reports whether a stream would take what is published to cfg.SinkSubject. It publishes nothing there.
func InspectSink(ctx context.Context, cfg Config, r finding.Report) {
	inspect(cfg, r, func(in *inspection) {
		tokens := strings.Split(cfg.SinkSubject, ".")
		for i, token := range tokens {
			if strings.Contains(token, tenantField) {
				tokens[i] = "*"
			}
		}
		subject := strings.Join(tokens, ".")
		name, err := look(ctx, in, func(ctx context.Context) (string, error) { return in.js.StreamNameBySubject(ctx, subject) })
		switch {
		case errors.Is(err, nats.ErrPermissionViolation):
			in.Warn("stream", "this user cannot see whether a stream takes "+subject, "allow publishing to "+in.api+"STREAM.NAMES; workers do not need it")
		case err != nil:
			in.Fail("stream", fmt.Sprintf("none takes %s: %v", subject, err), "create a stream with that subject, or correct WEIR_SINK")
		default:
			in.OK("stream", "%s takes %s", name, subject)
		}
		in.inspectPermissions(ctx, []string{strings.ReplaceAll(cfg.SinkSubject, tenantField, sampleToken)})
	})
}

// look returns at once, with the reason, if the server forbids the request, which it never answers.
func look[T any](ctx context.Context, in *inspection, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	refused := make(chan error, 1)
	go func() {
		select {
		case err := <-in.refusals:
			refused <- err
			cancel()
		case <-ctx.Done():
			refused <- nil
		}
	}()
	answer, err := request(ctx)
	cancel()
	if refusal := <-refused; refusal != nil && err != nil {
		err = refusal
	}
	return answer, err
}

func (in *inspection) failed(check string, err error) bool {
	if errors.Is(err, nats.ErrPermissionViolation) {
		return in.Failed(check, err, fixPermission)
	}
	return in.Failed(check, err, fixAsStated)
}

// inspectSource returns nil if the stream cannot be looked up.
func (in *inspection) inspectSource(ctx context.Context, latest bool) *jetstream.StreamInfo {
	stream, err := look(ctx, in, in.sourceInfo)
	if err == nil {
		_, err = look(ctx, in, func(ctx context.Context) (bool, error) { return false, in.checkUpstream(ctx, stream.Config) })
	}
	if err == nil && latest && stream.Config.Retention == jetstream.WorkQueuePolicy {
		if fresh, _ := look(ctx, in, in.isNew); fresh { // an error comes up again at the consumer
			err = in.cannotSkip()
		}
	}
	if !in.failed("source", err) {
		in.OK("source", "stream %s; messages: %d", stream.Config.Name, stream.State.Msgs)
	}
	if stream != nil {
		in.replicas = max(stream.Config.Replicas, 1)
		in.inspectRetention(stream.Config)
		in.inspectDurability(stream.Config)
	}
	return stream
}

func (in *inspection) inspectRetention(c jetstream.StreamConfig) {
	if c.AllowMsgSchedules && c.Retention != jetstream.LimitsPolicy {
		in.Warn("source schedules", "reading a schedule deletes it from this stream, so Weir delivers its message at once", scheduleFix)
	}
	old := c.Discard == jetstream.DiscardOld
	evicting := faults{
		{"max_age " + units.FormatDuration(c.MaxAge), c.MaxAge > 0},
		{fmt.Sprint("max_msgs ", c.MaxMsgs), c.MaxMsgs > 0 && old},
		{"max_bytes " + humanize.IBytes(uint64(max(c.MaxBytes, 0))), c.MaxBytes > 0 && old},
		{fmt.Sprint("max_msgs_per_subject ", c.MaxMsgsPerSubject), c.MaxMsgsPerSubject > 0 && !c.DiscardNewPerSubject},
		{"allow_msg_ttl", c.AllowMsgTTL},
		{"allow_rollup_hdrs", c.AllowRollup},
	}.found()
	if len(evicting) == 0 {
		in.OK("source retention", "nothing evicts an unread message")
		return
	}
	in.Warn("source retention", strings.Join(evicting, ", ")+" can evict messages that Weir has not read",
		"make the limits outlast the longest time that the pool is stopped or its delay log is full, or use discard: new; see `nats stream edit`")
}

func (in *inspection) inspectDurability(c jetstream.StreamConfig) {
	switch {
	case c.Storage == jetstream.MemoryStorage:
		in.Warn("source storage", "memory, so a restart of its servers loses unread messages", "recreate the stream with file storage")
	case c.PersistMode != jetstream.DefaultPersistMode:
		in.Warn("source storage", "persist_mode is async, so a crash loses acknowledged messages", "recreate the stream with the default persist_mode")
	default:
		in.OK("source storage", "file")
	}
	if in.replicas >= 3 {
		in.OK("source replicas", "%d", in.replicas)
		in.OK("fsync", "replicas cover one server's power cut; for all at once, set sync_interval: always")
		return
	}
	in.Warn("source replicas", fmt.Sprintf("%d, so losing one server stops the pool or loses messages", in.replicas),
		"give the stream 3 replicas before the pool's first start; Weir's streams copy the count")
	in.Warn("fsync", "a client cannot see the interval; by default a power cut can lose 2 minutes of acknowledged messages",
		"set sync_interval: always in the server's jetstream block, or use 3 replicas")
}

func (in *inspection) inspectLog(ctx context.Context, check string, s *logStream) {
	info, err := look(ctx, in, func(ctx context.Context) (*jetstream.StreamInfo, error) { return in.streamInfo(ctx, s.name) })
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		in.missing = append(in.missing, s)
		in.inspectRoomFor(ctx, check, s)
		return
	}
	if in.failed(check, err) {
		return
	}
	in.held += info.State.Bytes
	switch {
	case in.failed(check, s.check(info.Config, int(in.payload.Load()))):
	case info.Config.Replicas < in.replicas:
		in.Warn(check, fmt.Sprintf("stream %s has fewer replicas (%d) than the source", s.name, info.Config.Replicas),
			fmt.Sprintf("nats stream edit %s --replicas %d", s.name, in.replicas))
	default:
		in.OK(check, "stream %s, %s", s.name, humanize.IBytes(info.State.Bytes))
	}
}

// inspectRoomFor looks for another stream on the subjects, which would keep s from being created.
func (in *inspection) inspectRoomFor(ctx context.Context, check string, s *logStream) {
	other, err := look(ctx, in, func(ctx context.Context) (string, error) { return in.js.StreamNameBySubject(ctx, s.subjects()) })
	if err == nil {
		in.Fail(check, fmt.Sprintf("stream %s already takes %s", other, s.subjects()), "narrow that stream's subjects, or change "+s.variable)
		return
	}
	in.OK(check, "stream %s is not there yet; a worker creates it", s.name)
}

func (in *inspection) inspectConsumer(ctx context.Context, stream *jetstream.StreamInfo) {
	info, err := look(ctx, in, in.source.info)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		if most := stream.Config.MaxConsumers; most > 0 && stream.State.Consumers >= most {
			in.Fail("consumer", fmt.Sprintf("stream %s has all of its %d consumers", stream.Config.Name, most), "raise its max_consumers, or delete one")
		} else {
			in.OK("consumer", "%s is not there yet; a worker creates it", in.source.name)
		}
		return
	}
	if in.failed("consumer", err) || in.failed("consumer", in.source.check(info)) {
		return
	}
	switch wrong := repairable(stream, info.Config); {
	case info.Paused:
		in.Fail("consumer", info.Name+" is paused", "nats consumer resume "+info.Stream+" "+info.Name)
	case len(wrong) > 0:
		in.Warn("consumer", info.Name+" would lose or stall messages with its "+strings.Join(wrong, ", "), "start a worker, which repairs it")
	default:
		in.OK("consumer", "%s; unread messages: %d", info.Name, info.NumPending)
	}
}
