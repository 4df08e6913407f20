package kafka

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/testkit/kafkatest"
)

// right is an operation on either a topic or a group.
type right struct{ topic, group, operation string }

func (r right) resource() string { return cmp.Or(r.topic, r.group) }

var operations = regexp.MustCompile(`\b(Read|Write|Create|Delete|Alter|Describe)(Configs)?\b`)

// rights returns what the table in docs/kafka.md grants this pool. The sink may be empty.
func (p *pool) rights(sink string) (rights []right) {
	page, err := os.ReadFile("../../docs/kafka.md")
	rig.Must(p.c.t, err)
	_, section, _ := strings.Cut(string(page), "# ACLs\n")
	section, _, _ = strings.Cut(section, "\n#")
	resources := map[string]right{
		"source": {topic: p.source}, "inbox": {topic: p.inbox}, "delay": {topic: p.delay}, "group": {group: p.group}, "sink": {topic: sink},
	}
	for word, resource := range resources {
		var granted []string
		for line := range strings.Lines(section) {
			if cells := strings.Split(line, "|"); len(cells) > 3 && strings.Contains(strings.ToLower(cells[1]), word) {
				granted = append(granted, operations.FindAllString(cells[2], -1)...)
			}
		}
		rig.Must(p.c.t, rig.Want(len(granted) > 0, "docs/kafka.md has no ACLs for the %s", word))
		for _, resource.operation = range granted {
			if resource.resource() != "" {
				rights = append(rights, resource)
			}
		}
	}
	return rights
}

// allow waits until every broker knows the ACLs, and so all that was changed before them.
func (c *cluster) allow(user string, rights ...right) {
	c.t.Helper()
	principal, create := "User:"+user, kmsg.NewPtrCreateACLsRequest()
	for _, r := range rights {
		operation, err := kmsg.ParseACLOperation(r.operation)
		rig.Must(c.t, err)
		kind := kmsg.ACLResourceTypeTopic
		if r.group != "" {
			kind = kmsg.ACLResourceTypeGroup
		}
		create.Creations = append(create.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: kind, ResourceName: r.resource(), ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: principal, Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
		})
	}
	created, err := create.RequestWith(c.t.Context(), c.Client())
	rig.Must(c.t, err)
	for _, result := range created.Results {
		rig.Must(c.t, kerr.ErrorForCode(result.ErrorCode))
	}
	for broker := range brokers {
		rig.Await(c.t, "the ACLs to reach every broker", func() error {
			described, err := (&kmsg.DescribeACLsRequest{
				ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
				Principal: &principal, Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
			}).RequestWith(c.t.Context(), c.Client().Broker(broker))
			if err != nil {
				return err
			}
			known := 0
			for _, resource := range described.Resources {
				known += len(resource.ACLs)
			}
			return rig.Want(known == len(rights), "broker %d has %d of %d", broker, known, len(rights))
		})
	}
}

// userWith returns the environment of a new user that has these rights and no others.
func (c *cluster) userWith(rights []right) []string {
	user := kafkatest.Name("user")
	c.allow(user, rights...)
	return c.certificateEnv(user)
}

// complaints returns what doctor says other than ok, and its exit code.
func (p *pool) complaints(env []string) (lines []string, code int) {
	result := p.Try(env, "doctor", "--json")
	var report struct{ Findings []finding.Finding }
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		p.c.t.Fatalf("doctor: %v in %+v", err, result)
	}
	for _, f := range report.Findings {
		if f.Status != finding.OK {
			lines = append(lines, string(f.Status)+": "+f.Detail+"; "+f.Fix)
		}
	}
	return lines, result.Code
}

func naming(lines []string, r right) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		return !slices.Contains(strings.FieldsFunc(line, notInName), r.resource()) || !slices.Contains(operations.FindAllString(line, -1), r.operation)
	})
}

func notInName(r rune) bool { return strings.ContainsRune(" \"',.:;()", r) }

func documentedACLsAreExact(t *testing.T, c *cluster) {
	p, sink := c.sinkPool(1, "WEIR_DEFAULT_LIMIT=20/s", "WEIR_HOLD=100ms")
	all := p.rights(sink)
	isCreate := func(r right) bool { return r.operation == "Create" }
	forPoolDelete := right{group: p.group, operation: "Delete"}
	wantNoneNamed := func(env []string) {
		lines, code := p.complaints(env)
		rig.Check(t, rig.Want(code == 0, "doctor exits with %d for a user that lacks nothing: %q", code, lines))
		for _, r := range all {
			rig.Check(t, rig.Want(len(naming(lines, r)) == 0, "doctor asks for %+v: %q", r, naming(lines, r)))
		}
	}
	takeAwayInTurn := func(which func(right) bool) {
		for i, r := range all {
			if !which(r) {
				continue
			}
			lines, code := p.complaints(c.userWith(slices.Delete(slices.Clone(all), i, i+1)))
			t.Logf("without %s on %s: %q", r.operation, r.resource(), naming(lines, r))
			rig.Check(t,
				rig.Want(len(naming(lines, r)) > 0, "doctor does not name it, and says %q", lines),
				rig.Want((code == 0) == (r == forPoolDelete), "doctor exits with %d", code))
		}
	}
	work := func(env []string) {
		p.Start(1, env...)
		stayedReady := p.watchReady()
		p.Dump("acme", 40)
		p.awaitEnded(p.Published("acme"))
		p.awaitCommitted()
		p.awaitTrimmed(p.inbox)
		p.awaitTrimmed(p.delay)
		stayedReady()
		p.Stop()
	}

	full := c.userWith(all)
	wantNoneNamed(full)
	takeAwayInTurn(isCreate)
	work(full)
	takeAwayInTurn(func(r right) bool { return !isCreate(r) })
	withoutCreate := slices.DeleteFunc(slices.Clone(all), isCreate)
	wantNoneNamed(c.userWith(withoutCreate))
	work(c.userWith(slices.DeleteFunc(withoutCreate, func(r right) bool { return r == forPoolDelete })))
	wantNumbered(t, c.readAll(sink), []string{"acme"}, p.Published)

	p.Env = append(p.Env, full...)
	p.Run("pool", "delete", "--yes")
	rig.Await(t, "the pool's objects to go", func() error {
		_, inboxErr := c.describe(p.inbox)
		_, delayErr := c.describe(p.delay)
		groups, err := c.Admin().ListGroups(t.Context())
		_, groupLeft := groups[p.group]
		gone := errors.Is(inboxErr, kerr.UnknownTopicOrPartition) && errors.Is(delayErr, kerr.UnknownTopicOrPartition) && !groupLeft
		return errors.Join(err, rig.Want(gone, "inbox: %v; delay topic: %v; group left: %v", inboxErr, delayErr, groupLeft))
	})
}
