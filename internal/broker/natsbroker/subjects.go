package natsbroker

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

const tenantField = "{tenant}"

// output is a subject that a worker publishes to, and the variable that names it.
type output struct{ variable, subject string }

func (c Config) outputs() []output {
	all := []output{{"WEIR_SINK", c.SinkSubject}, {"WEIR_RECEIPTS", c.ReceiptSubject}}
	return slices.DeleteFunc(all, func(o output) bool { return o.subject == "" })
}

// normalFilters returns equal lists for filters that mean the same; none means all.
func normalFilters(filters []string) []string {
	if slices.Contains(filters, ">") {
		return nil
	}
	filters = slices.DeleteFunc(slices.Clone(filters), func(f string) bool { return f == "" })
	slices.Sort(filters)
	return slices.Compact(filters)
}

// checkSubjects refuses subjects that would feed Weir's output to its input, or starve it.
func (b *Broker) checkSubjects(source jetstream.StreamConfig) error {
	for _, own := range []*logStream{b.inbox.logStream, b.delay.logStream} {
		if source.Name == own.name || len(common(own.subjects(), source.Subjects)) > 0 {
			return mistake("stream %s of WEIR_NATS_STREAM captures Weir's own subjects %s, which is a loop: "+
				"narrow its subjects, or change %s", source.Name, own.subjects(), own.variable)
		}
		for _, out := range b.outputs {
			if _, ok := intersect(out.subject, own.subjects()); ok {
				return mistake("%s publishes to Weir's own subjects %s, which is a loop: choose another subject", out.variable, own.subjects())
			}
		}
	}
	if _, ok := intersect(b.delay.subjects(), b.inbox.subjects()); ok {
		return mistake("WEIR_DELAY_SUBJECT overlaps the inbox's subjects %s: choose another", b.inbox.subjects())
	}
	if source.SubjectTransform != nil {
		return b.checkLoop(source.Name, source.Subjects)
	}
	for _, filter := range b.source.filters {
		if len(source.Sources) == 0 && source.Mirror == nil && len(common(filter, source.Subjects)) == 0 {
			return mistake("WEIR_NATS_SUBJECTS has %q, which matches none of the subjects %q of stream %s", filter, source.Subjects, source.Name)
		}
	}
	return b.checkLoop(source.Name, narrow(source.Subjects, b.source.filters))
}

// checkUpstream looks for a loop through the streams that the source copies from. It passes over
// those that it cannot see, such as another account's.
func (b *Broker) checkUpstream(ctx context.Context, source jetstream.StreamConfig) error {
	for _, from := range append(slices.Clone(source.Sources), source.Mirror) {
		if from == nil || from.External != nil || len(b.outputs) == 0 || len(from.SubjectTransforms) > 0 {
			continue
		}
		upstream, err := b.streamInfo(ctx, from.Name)
		if err != nil {
			b.log.Warn("could not check that the sink does not feed the source", "error", err)
			continue
		}
		copied := narrow(upstream.Config.Subjects, normalFilters([]string{from.FilterSubject}))
		if err := b.checkLoop(from.Name, narrow(copied, b.source.filters)); err != nil {
			return err
		}
	}
	return nil
}

func (b *Broker) checkLoop(stream string, read []string) error {
	for _, out := range b.outputs {
		if both := common(out.subject, read); len(both) > 0 {
			return mistake("%s publishes to %s, which Weir would read again from stream %s, in a loop: "+
				"choose another subject, or leave it out with WEIR_NATS_SUBJECTS", out.variable, both[0], stream)
		}
	}
	return nil
}

// narrow returns the part of subjects that passes the filters.
func narrow(subjects, filters []string) (passed []string) {
	if len(filters) == 0 {
		return subjects
	}
	for _, filter := range filters {
		passed = append(passed, common(filter, subjects)...)
	}
	return passed
}

func common(pattern string, others []string) (both []string) {
	for _, other := range others {
		if subject, ok := intersect(pattern, other); ok {
			both = append(both, subject)
		}
	}
	return both
}

// intersect returns the pattern of the subjects that match both a and b. In a, {tenant} stands
// for any text within a token. The empty pattern matches nothing.
func intersect(a, b string) (string, bool) {
	if a == "" || b == "" {
		return "", false
	}
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	var both []string
	for i := range min(len(as), len(bs)) {
		switch x, y := as[i], bs[i]; {
		case x == ">":
			return strings.Join(append(both, bs[i:]...), "."), true
		case y == ">":
			return strings.Join(append(both, as[i:]...), "."), true
		case y == "*":
			both = append(both, x)
		case x == "*" || x == y || couldBecome(x, y):
			both = append(both, y)
		default:
			return "", false
		}
	}
	return strings.Join(both, "."), len(as) == len(bs)
}

func couldBecome(template, token string) bool {
	parts := strings.Split(template, tenantField)
	before, after := parts[0], parts[len(parts)-1]
	return len(parts) > 1 && len(token) > len(before)+len(after) && strings.HasPrefix(token, before) && strings.HasSuffix(token, after)
}
