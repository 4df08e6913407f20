package kafkawire

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/metadata"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// NoTopicID stands for the id of every topic on brokers before Kafka 2.8, which have none.
	NoTopicID = 1
	// leaderAge is how long a leader is trusted while no request to it fails.
	leaderAge = 30 * time.Second
	// missingAge is the same for a topic's absence, or a refusal to describe it.
	missingAge = time.Second
	// minFavour is how long the favourite broker stays that, whatever other brokers contradict.
	minFavour = 5 * time.Second
)

// Partition is one of a topic's partitions.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// Leader is the broker that leads a partition. Address is empty if none does, and Epoch -1 if unknown.
type Leader struct {
	Address   string
	ID, Epoch int32
}

// Topic is what a broker said of a topic.
type Topic struct {
	// Err is kafka.UnknownTopicOrPartition if it does not exist. With an error the rest is zero.
	Err error
	// ID is positive, and changes when the topic is recreated.
	ID       int64
	Replicas int
	// Leaders has one element for each partition.
	Leaders []Leader
}

// Leader returns the leader of a partition, which need not exist.
func (t Topic) Leader(index int32) Leader {
	if index < 0 || int(index) >= len(t.Leaders) {
		return Leader{ID: -1, Epoch: -1}
	}
	return t.Leaders[index]
}

type knownTopic struct {
	Topic
	// asked is when the request was sent that gave it; doubted, when a request that relied on it failed.
	asked, doubted time.Time
}

// Describe returns the topics as a broker gave them at most maxAge ago. It creates none.
func (c *Cluster) Describe(ctx context.Context, maxAge time.Duration, topics ...string) (map[string]Topic, error) {
	now := time.Now()
	if found, ok := c.known(now, maxAge, topics); ok {
		return found, nil
	}
	select {
	case c.asking <- struct{}{}:
		defer func() { <-c.asking }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if found, ok := c.known(now, maxAge, topics); ok {
		return found, nil
	}
	asked, names := time.Now(), slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.always, topics))))
	res, err := c.ask(ctx, names, false)
	if err != nil {
		return nil, err
	}
	c.learn(res, names, asked)
	found, _ := c.known(now, maxAge, topics)
	return found, nil
}

func (c *Cluster) ask(ctx context.Context, topics []string, operations bool) (*kmsg.MetadataResponse, error) {
	// A nil list would ask for every topic of the cluster.
	req := &kmsg.MetadataRequest{Version: 10, Topics: []kmsg.MetadataRequestTopic{}, IncludeTopicAuthorizedOperations: operations}
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return CallRaw[*kmsg.MetadataResponse](ctx, c, AnyBroker, req, 4) // earlier versions create what is missing
}

// known returns what is known of the topics, and whether all of it is fresh.
func (c *Cluster) known(now time.Time, maxAge time.Duration, topics []string) (found map[string]Topic, fresh bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, fresh = make(map[string]Topic, len(topics)), true
	for _, name := range topics {
		t := c.topics[name]
		age := now.Sub(t.asked)
		found[name], fresh = t.Topic, fresh && age < maxAge && t.asked.After(t.doubted) && (t.Err == nil || age < missingAge)
	}
	return found, fresh
}

func (c *Cluster) learn(res *kmsg.MetadataResponse, names []string, asked time.Time) {
	brokers := map[int32]string{}
	for _, b := range res.Brokers {
		brokers[b.NodeID] = net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))
	}
	answered := map[string]Topic{}
	for _, t := range res.Topics {
		if t.Topic != nil {
			answered[*t.Topic] = readTopic(t, brokers)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.brokers, c.controller = brokers, res.ControllerID
	if asked.After(c.tidy) {
		c.tidy = asked.Add(leaderAge)
		maps.DeleteFunc(c.topics, func(name string, t knownTopic) bool {
			return asked.Sub(t.asked) > leaderAge && !slices.Contains(names, name)
		})
	}
	for _, name := range names {
		t, ok := answered[name]
		if !ok {
			t.Err = ErrMalformed
		}
		c.topics[name] = knownTopic{t, asked, c.topics[name].doubted}
	}
}

func readTopic(t kmsg.MetadataResponseTopic, brokers map[int32]string) Topic {
	if t.ErrorCode != 0 {
		return Topic{Err: Code(t.ErrorCode)}
	}
	// Stored positions and message ids are made from this number.
	id := binary.BigEndian.Uint64(t.TopicID[:8]) ^ binary.BigEndian.Uint64(t.TopicID[8:])
	topic := Topic{ID: max(int64(id>>1), NoTopicID), Leaders: make([]Leader, len(t.Partitions))}
	for _, p := range t.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(topic.Leaders) {
			return Topic{Err: ErrMalformed}
		}
		topic.Leaders[p.Partition] = Leader{brokers[p.Leader], p.Leader, p.LeaderEpoch}
		// A partition that is being moved has extra replicas.
		if topic.Replicas == 0 || len(p.Replicas) < topic.Replicas {
			topic.Replicas = len(p.Replicas)
		}
	}
	return topic
}

// Last returns what a broker last said of the topic, without asking.
func (c *Cluster) Last(topic string) Topic {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.topics[topic].Topic
}

// Leader returns the partition's leader. Call Forget if a request to it fails.
func (c *Cluster) Leader(ctx context.Context, p Partition) (Leader, error) {
	found, err := c.Describe(ctx, leaderAge, p.Topic)
	if err != nil {
		return Leader{}, err
	}
	return found[p.Topic].Leader(p.Index), found[p.Topic].Err
}

// Forget makes the next Describe of the topic ask a broker.
func (c *Cluster) Forget(topic string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.topics[topic]
	t.doubted = time.Now()
	c.topics[topic] = t
	if t.doubted.Sub(c.favouredAt) > minFavour {
		c.favourite = "" // it may be cut off from its controller, and wrong for good
	}
}

// Address returns a broker's address, or "" if the cluster has not named it.
func (c *Cluster) Address(id int32) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.brokers[id]
}

func (c *Cluster) toController() Route {
	c.mu.Lock()
	defer c.mu.Unlock()
	if address := c.brokers[c.controller]; address != "" {
		return To(address, Control)
	}
	return AnyBroker.Waiting(brokerTimeout)
}

// Operations returns what this user may do to the topic, which need not exist, as one bit for each
// kafka.ACLOperationType. It is negative if the broker does not say, as before Kafka 2.3.
func (c *Cluster) Operations(ctx context.Context, topic string) (int32, error) {
	res, err := c.ask(ctx, []string{topic}, true)
	switch {
	case err != nil:
		return 0, err
	case len(res.Topics) != 1:
		return 0, ErrMalformed
	case kafka.Error(res.Topics[0].ErrorCode) == kafka.TopicAuthorizationFailed:
		return 0, nil
	}
	return res.Topics[0].AuthorizedOperations, nil
}

func (c *Cluster) metadataResponse(ctx context.Context, topics []string) (*metadata.Response, error) {
	found, err := c.Describe(ctx, leaderAge, topics...)
	if err != nil {
		return nil, err
	}
	res := &metadata.Response{}
	for name, t := range found {
		topic := metadata.ResponseTopic{Name: name, ErrorCode: int16(codeOf(t.Err))}
		for i, leader := range t.Leaders {
			topic.Partitions = append(topic.Partitions, metadata.ResponsePartition{PartitionIndex: int32(i), LeaderID: leader.ID})
		}
		res.Topics = append(res.Topics, topic)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id := range c.brokers {
		res.Brokers = append(res.Brokers, metadata.ResponseBroker{NodeID: id})
	}
	return res, nil
}
