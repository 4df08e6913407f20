package natsbroker

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	userInfoSubject = "$SYS.REQ.USER.INFO"
	// sampleToken stands for any tenant, shard or temporary consumer.
	sampleToken = "0"
)

func (in *inspection) inspectAccount(account *jetstream.AccountInfo, shards int, delayMaxBytes int64) {
	const check = "account limits"
	replicas := max(in.replicas, 1)
	// Without tiers, every replica counts against the limit.
	tier, copies := account.Tier, int64(replicas)
	if own, ok := account.Tiers[fmt.Sprint("R", replicas)]; ok {
		tier, copies = own, 1
	}
	limits := tier.Limits
	room := max(0, (limits.MaxStore-int64(tier.Store))/copies+int64(in.held))
	if limits.StoreMaxStreamBytes > 0 && (limits.MaxStore < 0 || limits.StoreMaxStreamBytes < room) {
		room, limits.MaxStore = limits.StoreMaxStreamBytes, limits.StoreMaxStreamBytes
	}
	switch {
	case limits.MaxStreams > 0 && tier.Streams+len(in.missing) > limits.MaxStreams:
		in.Fail(check, fmt.Sprintf("%d of %d streams are in use, and Weir needs %d more", tier.Streams, limits.MaxStreams, len(in.missing)),
			"raise the account's max_streams")
	case limits.MaxBytesRequired && len(in.missing) > 0:
		in.Fail(check, "the account requires max_bytes, which Weir does not set", "create Weir's two streams yourself, as docs/nats.md shows")
	case limits.MaxConsumers > 0 && limits.MaxConsumers < shards:
		in.Fail(check, fmt.Sprintf("a stream may have %d consumers, and the inbox needs one for each of %d shards", limits.MaxConsumers, shards),
			"raise the account's max_consumers")
	case limits.MaxStore >= 0 && room < delayMaxBytes:
		in.Warn(check, fmt.Sprintf("there is room for %s, less than WEIR_DELAY_MAX_BYTES (%s), so a backlog can fill the account and block producers",
			humanize.IBytes(uint64(room)), humanize.IBytes(uint64(delayMaxBytes))), "lower WEIR_DELAY_MAX_BYTES, or raise the account's storage limits")
	default:
		in.OK(check, "allow WEIR_DELAY_MAX_BYTES (%s); the server's own disk cannot be seen", humanize.IBytes(uint64(delayMaxBytes)))
	}
}

// subjectsUsed has a sample of each subject that a worker cannot do without.
func (in *inspection) subjectsUsed() []string {
	consumer, temporary := in.source.stream+"."+in.source.name, in.inbox.name+"."+sampleToken
	create := "CONSUMER.CREATE." + consumer
	if len(in.source.filters) == 1 {
		create += "." + strings.NewReplacer("*", sampleToken, ">", sampleToken).Replace(in.source.filters[0])
	}
	requests := []string{
		"STREAM.INFO." + in.source.stream, "CONSUMER.INFO." + consumer, create, "CONSUMER.MSG.NEXT." + consumer,
		"CONSUMER.CREATE." + temporary + "." + in.inbox.prefix + sampleToken, "CONSUMER.MSG.NEXT." + temporary,
	}
	subjects := []string{"$JS.ACK." + consumer + ".1.1.1.1.1"}
	for _, s := range []*logStream{in.inbox.logStream, in.delay.logStream} {
		subjects = append(subjects, s.prefix+sampleToken)
		requests = append(requests, "STREAM.INFO."+s.name, "STREAM.PURGE."+s.name, "DIRECT.GET."+s.name)
	}
	for _, s := range in.missing {
		requests = append(requests, "STREAM.CREATE."+s.name)
	}
	for _, request := range requests {
		subjects = append(subjects, in.api+request)
	}
	return subjects
}

// inspectPermissions asks the server what the user may publish to, since trying would change things.
func (in *inspection) inspectPermissions(ctx context.Context, subjects []string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var user struct {
		Data *struct {
			Permissions struct {
				Publish struct{ Allow, Deny []string }
			}
		}
	}
	msg, err := look(ctx, in, func(ctx context.Context) (*nats.Msg, error) {
		return in.conn.RequestWithContext(ctx, userInfoSubject, nil)
	})
	if err != nil || json.Unmarshal(msg.Data, &user) != nil || user.Data == nil {
		in.Warn("permissions", "the server does not show this user its permissions, so those to write were not checked",
			"allow publishing to "+userInfoSubject+", or compare them with docs/nats.md")
		return
	}
	may := user.Data.Permissions.Publish
	forbidden := slices.DeleteFunc(subjects, func(subject string) bool {
		return (len(may.Allow) == 0 || len(common(subject, may.Allow)) > 0) && len(common(subject, may.Deny)) == 0
	})
	if len(forbidden) > 0 {
		in.Fail("permissions", "the user may not publish to subjects such as "+strings.Join(forbidden, ", "), fixPermission)
		return
	}
	in.OK("permissions", "enough for a worker")
}
