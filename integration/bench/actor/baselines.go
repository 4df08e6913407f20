package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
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

func pull(url, source string, policy jetstream.AckPolicy) (jetstream.JetStream, jetstream.MessagesContext) {
	js := must(jetstream.New(must(nats.Connect(url)), jetstream.WithPublishAsyncMaxPending(2*window)))
	// With the default of 1,000 pending, that many waiting messages would stop every tenant.
	consumer := must(js.CreateConsumer(context.Background(), source, jetstream.ConsumerConfig{
		Durable: "baseline", AckPolicy: policy, MaxAckPending: -1, AckWait: 5 * time.Minute,
	}))
	return js, must(consumer.Messages(jetstream.PullMaxMessages(window)))
}

func newRelay(url, source, target string, policy jetstream.AckPolicy) *relay {
	js, messages := pull(url, source, policy)
	r := &relay{js, messages, target, make(chan publish, window)}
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

// forwardNATS is the bare forwarder. It posts each message with its headers, and acknowledges it once it is accepted.
func forwardNATS(url, source, endpoint string, count int) {
	const atOnce = 256
	_, messages := pull(url, source, jetstream.AckExplicitPolicy)
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: atOnce}}
	work := make(chan jetstream.Msg, atOnce)
	for range atOnce {
		go func() {
			for m := range work {
				request := must(http.NewRequest(http.MethodPost, endpoint, bytes.NewReader(m.Data())))
				request.Header = http.Header(m.Headers())
				response, err := client.Do(request)
				check(err)
				check(response.Body.Close())
				if response.StatusCode != http.StatusOK {
					check(errors.New(response.Status))
				}
				check(m.Ack())
			}
		}()
	}
	for range count {
		work <- must(messages.Next())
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

// copyKafka is the bare copy on Kafka. Like Weir, it is idempotent, waits for all replicas, and commits only what the
// target has stored. Unlike Weir by default, it does not compress.
func copyKafka(brokers, source, target string, count int) {
	client := must(kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...),
		kgo.ConsumerGroup(target), kgo.ConsumeTopics(source), kgo.AutoCommitMarks(), kgo.AutoCommitInterval(time.Second),
		kgo.RequiredAcks(kgo.AllISRAcks()), kgo.MaxBufferedRecords(4*window), kgo.ProducerBatchCompression(kgo.NoCompression())))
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
