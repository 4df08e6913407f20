package sinks

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	lookupEvery = time.Minute
	// A user without permission to list streams gets no answer at all.
	lookupTimeout = time.Second
	longDedupe    = time.Minute
)

// streamAbilities are the ways to keep order that every stream the sink can reach supports.
// Both leave headers on a message. So a stream that republishes has neither: another stream that
// took the copies would act on those headers, and refuse them.
type streamAbilities struct {
	atomic bool
	// link needs a single replica: each of several would judge a link by its own memory.
	link bool
	// dedupe says that a message which is published again within a call is dropped.
	dedupe bool
}

type streamLookup struct {
	found atomic.Pointer[streamAbilities]
	next  atomic.Pointer[time.Time]
}

// abilities returns the last answer. Now and then one caller renews it, and no other waits.
func (n *natsSink) abilities(ctx context.Context) streamAbilities {
	due, now := n.streams.next.Load(), time.Now()
	if (due == nil || now.After(*due)) && n.streams.next.CompareAndSwap(due, new(now.Add(lookupEvery))) {
		n.streams.found.Store(new(n.lookUpStreams(ctx)))
	}
	if found := n.streams.found.Load(); found != nil {
		return *found
	}
	return streamAbilities{}
}

func (n *natsSink) lookUpStreams(ctx context.Context) streamAbilities {
	timeout := lookupTimeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tokens := strings.Split(n.subject.fill("*"), ".")
	for i, token := range tokens {
		if strings.Contains(token, "*") {
			tokens[i] = "*"
		}
	}
	streams := n.js.ListStreams(ctx, jetstream.WithStreamListSubject(strings.Join(tokens, ".")))
	found, all := false, streamAbilities{atomic: true, link: true, dedupe: true}
	for info := range streams.Info() {
		found = true
		all.atomic = all.atomic && info.Config.RePublish == nil && info.Config.AllowAtomicPublish
		all.link = all.link && info.Config.RePublish == nil && info.Config.Replicas <= 1
		all.dedupe = all.dedupe && info.Config.Duplicates >= longDedupe
	}
	if !found || streams.Err() != nil {
		return streamAbilities{}
	}
	return all
}
