package main

import (
	"context"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"
)

// relay pulls from a stream, publishes asynchronously, and acknowledges what the target has stored.
type relay struct {
	js       jetstream.JetStream
	messages jetstream.MessagesContext
	target   string
	inFlight chan publish
}

type publish struct {
	from   jetstream.Msg
	stored jetstream.PubAckFuture
}

func newRelay(url, source, target string, policy jetstream.AckPolicy) *relay {
	js := must(jetstream.New(must(nats.Connect(url)), jetstream.WithPublishAsyncMaxPending(2*window)))
	// With the default of 1,000 pending, that many waiting messages would stop every tenant.
	consumer := must(js.CreateConsumer(context.Background(), source, jetstream.ConsumerConfig{
		Durable: "baseline", AckPolicy: policy, MaxAckPending: -1, AckWait: 5 * time.Minute,
	}))
	r := &relay{js, must(consumer.Messages(jetstream.PullMaxMessages(window))), target, make(chan publish, window)}
	go r.acknowledge(policy)
	return r
}

func (r *relay) forward(m jetstream.Msg) {
	r.inFlight <- publish{m, must(r.js.PublishMsgAsync(&nats.Msg{Subject: r.target, Header: m.Headers(), Data: m.Data()}))}
}

func (r *relay) acknowledge(policy jetstream.AckPolicy) {
	for count := 1; ; count++ {
		p := <-r.inFlight
		select {
		case <-p.stored.Ok():
		case err := <-p.stored.Err():
			check(err)
		}
		if policy != jetstream.AckAllPolicy || count%512 == 0 || len(r.inFlight) == 0 {
			check(p.from.Ack())
		}
	}
}

// copyNATS is the bare copy. One acknowledgement covers many messages.
func copyNATS(url, source, target string, count int) {
	r := newRelay(url, source, target, jetstream.AckAllPolicy)
	for range count {
		r.forward(must(r.messages.Next()))
	}
}

// throttleNATS is the usual home-made throttle. It backs off from 1 s to 32 s, with jitter: asking
// again at the next token would only have the whole flood redelivered without a pause.
func throttleNATS(url, source, target string, perSecond int) {
	r := newRelay(url, source, target, jetstream.AckExplicitPolicy)
	limiters := map[string]*rate.Limiter{}
	for {
		m := must(r.messages.Next())
		tenant := m.Headers().Get("Tenant")
		if limiters[tenant] == nil {
			limiters[tenant] = rate.NewLimiter(rate.Limit(perSecond), perSecond)
		}
		if limiters[tenant].Allow() {
			r.forward(m)
			continue
		}
		delay := time.Second << min(must(m.Metadata()).NumDelivered-1, 5)
		check(m.NakWithDelay(delay + rand.N(delay)))
	}
}

// copyKafka is the bare copy on Kafka. Its producer is idempotent, and waits for all replicas.
func copyKafka(brokers, source, target string, count int) {
	client := must(kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...),
		kgo.ConsumerGroup(target), kgo.ConsumeTopics(source), kgo.AutoCommitMarks(), kgo.AutoCommitInterval(time.Second),
		kgo.MaxBufferedRecords(4*window), kgo.ProducerBatchCompression(kgo.NoCompression())))
	for ctx := context.Background(); count > 0; {
		fetches := client.PollRecords(ctx, count)
		check(fetches.Err())
		fetches.EachRecord(func(from *kgo.Record) {
			count--
			client.Produce(ctx, &kgo.Record{Topic: target, Key: from.Key, Headers: from.Headers, Value: from.Value},
				func(_ *kgo.Record, err error) {
					check(err)
					client.MarkCommitRecords(from)
				})
		})
	}
}
