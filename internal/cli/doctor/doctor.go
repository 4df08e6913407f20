// Package doctor checks a worker's environment and the servers it names. It changes nothing.
package doctor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/broker/kafkabroker"
	"github.com/weir/weir/internal/broker/natsbroker"
	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/config/wiring"
	"github.com/weir/weir/internal/finding"
)

// grace lets a part that ran out of time say where.
const grace = 500 * time.Millisecond

// part is checks that depend on no other part's.
type part struct {
	name string
	// needs has the prefixes of the variables without which it cannot be checked.
	needs   []string
	inspect func(context.Context, *settings.Settings, finding.Report)
}

// Run checks all parts at once, and returns within about timeout. need is Worker or OwnSink.
func Run(ctx context.Context, need settings.Need, timeout time.Duration) ([]finding.Finding, error) {
	s, err := settings.Load(need)
	mistakes, _ := errors.AsType[settings.Mistakes](err)
	if s == nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var visits []*visit
	for _, p := range parts(s, mistakes, need) {
		visits = append(visits, start(limited, p, s, mistakes))
	}
	patience, stop := context.WithTimeout(ctx, timeout+grace)
	defer stop()
	var all []finding.Finding
	for _, v := range visits {
		all = append(all, v.wait(patience)...)
	}
	return all, ctx.Err()
}

func parts(s *settings.Settings, mistakes settings.Mistakes, need settings.Need) []part {
	all := []part{
		{"settings", nil, func(_ context.Context, s *settings.Settings, r finding.Report) { inspectSettings(s, mistakes, r) }},
		{"postgres", []string{"WEIR_POOL", "WEIR_DATABASE_URL"}, func(ctx context.Context, s *settings.Settings, r finding.Report) {
			inspectStore(ctx, s, mistakes, r)
		}},
		{s.Source, []string{"WEIR_POOL", "WEIR_SOURCE", "WEIR_SHARDS", "WEIR_DELAY_", brokerVariables(s.Source)},
			func(ctx context.Context, s *settings.Settings, r finding.Report) { inspectBroker(ctx, s, mistakes, r) }},
	}
	if need != settings.OwnSink {
		all = append(all, part{"sink", append(waysTo(s.Sink), "WEIR_SINK"), inspectSink})
	}
	if s.Receipts.Kind != "" {
		all = append(all, part{"receipts", append(waysTo(s.Receipts), "WEIR_RECEIPTS"), inspectReceipts})
	}
	return all
}

// waysTo returns the prefixes of the variables that say how to reach a sink's server.
func waysTo(sink settings.Sink) []string {
	switch sink.Kind {
	case "nats":
		return []string{"WEIR_NATS_"}
	case "kafka":
		return []string{"WEIR_KAFKA_", "WEIR_SINK_KAFKA_"}
	case "postgres":
		return []string{"WEIR_DATABASE_URL", "WEIR_SINK_DATABASE_URL"}
	}
	return nil
}

func brokerVariables(kind string) string { return "WEIR_" + strings.ToUpper(kind) + "_" }

// wrongAmong lists the wrong variables whose names start with one of the prefixes.
func wrongAmong(mistakes settings.Mistakes, prefixes ...string) (names []string) {
	for _, m := range mistakes {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(m.Variable, prefix) }) {
			names = append(names, m.Variable)
		}
	}
	return names
}

// visit is one part being checked.
type visit struct {
	name     string
	done     chan struct{}
	mu       sync.Mutex
	findings []finding.Finding
}

func start(ctx context.Context, p part, s *settings.Settings, mistakes settings.Mistakes) *visit {
	v := &visit{name: p.name, done: make(chan struct{})}
	go func() {
		defer close(v.done)
		// A wrong variable reads as its default, which may be somebody else's server.
		if wrong := wrongAmong(mistakes, p.needs...); len(wrong) > 0 {
			finding.Report(v.add).Warn("connection", "not tried", "correct "+strings.Join(wrong, ", "))
			return
		}
		p.inspect(ctx, s, v.add)
	}()
	return v
}

func (v *visit) add(f finding.Finding) {
	v.mu.Lock()
	defer v.mu.Unlock()
	f.Part = v.name
	v.findings = append(v.findings, f)
}

// wait gives up on a client that heeds no context while it connects. That ends by its own time-out.
func (v *visit) wait(ctx context.Context) []finding.Finding {
	select {
	case <-v.done:
	case <-ctx.Done():
	}
	select {
	case <-v.done:
	default:
		finding.Report(v.add).Fail("time", "the server did not answer in time", "check its address and the network, or raise --timeout")
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.findings)
}

func inspectSettings(s *settings.Settings, mistakes settings.Mistakes, r finding.Report) {
	const fix = "correct it; docs/settings.md lists the variables"
	for _, m := range mistakes {
		r.Fail("variables", m.Variable+" "+m.Cause, fix)
	}
	for _, warning := range s.Warnings {
		r.Warn("variables", warning, fix)
	}
	if len(mistakes) == 0 {
		r.OK("variables", "valid, for the pool %s", s.Pool)
	}
}

func inspectBroker(ctx context.Context, s *settings.Settings, mistakes settings.Mistakes, report finding.Report) {
	sourceFound := false
	r := func(f finding.Finding) {
		sourceFound = sourceFound || f.Check == "source" && f.Status == finding.OK
		report(f)
	}
	if s.Source == "kafka" {
		kafkabroker.Inspect(ctx, wiring.KafkaConfig(s, nil), r)
	} else {
		natsbroker.Inspect(ctx, wiring.NATSConfig(s, nil), s.DelayMaxBytes, r)
	}
	if sourceFound {
		inspectSample(ctx, s, mistakes, report)
	}
}
