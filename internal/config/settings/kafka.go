package settings

import (
	"cmp"
	"context"
	"crypto/tls"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/oauth2/clientcredentials"

	"github.com/weir/weir/internal/policy"
)

func (r *reader) kafkaSource(k *Kafka) {
	if k.Topics = r.KafkaTopics.value; len(k.Topics) == 0 {
		r.fail(&r.KafkaTopics, "is required: the topics to read")
	}
	for _, topic := range k.Topics {
		if !isTopic(topic) {
			r.reject(&r.KafkaTopics, "is wrong: "+topicRule)
		}
	}
	r.printable(&r.KafkaGroup, k.Group)
	k.Rack = r.printable(&r.KafkaRack, r.text(&r.KafkaRack))
	r.ownTopic(&r.DelayTopic, k.DelayTopic, k)
	r.ownTopic(&r.KafkaInboxTopic, k.InboxTopic, k)
	if k.InboxTopic == k.DelayTopic {
		r.fail(&r.KafkaInboxTopic, "and %s name the same topic", r.DelayTopic.name)
	}
	k.SessionTimeout, k.ReplicationFactor = get(r, &r.KafkaSessionTimeout), get(r, &r.KafkaReplicationFactor)
	k.TopicConfig = get(r, &r.KafkaTopicConfig)
}

func (r *reader) ownTopic(v *text, topic string, k *Kafka) {
	switch {
	case !isTopic(topic):
		r.reject(v, "is wrong: "+topicRule)
	case slices.Contains(k.Topics, topic):
		r.fail(v, "is one of %s, which would be a loop", r.KafkaTopics.name)
	}
}

func (r *reader) printable(v *text, text string) string {
	if len(text) > 249 || strings.ContainsFunc(text, unicode.IsControl) {
		r.reject(v, "is not printable text of up to 249 bytes")
	}
	return text
}

func (r *reader) kafkaConnection(k *Kafka, v *cluster) {
	for _, broker := range v.Brokers.value {
		if !strings.Contains(broker, ":") {
			broker += ":9092"
		}
		if k.Brokers = append(k.Brokers, broker); !isHostPort(broker) {
			r.reject(&v.Brokers, "is not a list of HOST:PORT, with no scheme in front")
		}
	}
	if k.Brokers == nil {
		r.fail(&v.Brokers, "is required: a list of HOST:PORT")
	}
	k.ClientID, k.Compression = r.printable(&v.ClientID, r.pooled(&v.ClientID)), get(r, &r.KafkaCompression)

	switch k.SASL = get(r, &v.SASL); {
	case k.SASL == "oauthbearer":
		r.oauth(k, v)
	case r.anyGiven(strings.TrimSuffix(v.OAuth.Token.name, "TOKEN")):
		r.fail(&v.SASL, "must be oauthbearer, since OAuth variables are set")
	case v.SASL.given():
		k.User = r.required(&v.User, "SASL needs a user")
		password := r.secret(&v.Password, "SASL needs a password")
		k.Credential = func(context.Context) (string, error) { return password(), nil }
	case v.User.given() || v.Password.given():
		r.fail(&v.SASL, "is required with a user or password: plain, scram-sha-256 or scram-sha-512")
	}

	config := following(r, func(r *reader) *tls.Config {
		config := r.tls(&v.Certificates)
		if get(r, &v.TLS) {
			return cmp.Or(config, newTLS())
		}
		if v.TLS.given() && config != nil {
			r.fail(&v.TLS, "is off, but a certificate is set for Kafka")
		}
		return config
	})
	if config() != nil {
		k.CurrentTLS = func() *tls.Config { return config().Clone() }
	}
}

// secret follows a required variable.
func (r *reader) secret(v *text, what string) func() string {
	return following(r, func(r *reader) string { return r.required(v, what) })
}

// extensionName and extensionValue are RFC 7628's, less line ends.
var extensionName, extensionValue = regexp.MustCompile(`^[A-Za-z]+$`), regexp.MustCompile(`^[ -~]+$`)

func (r *reader) oauth(k *Kafka, v *cluster) {
	o := &v.OAuth
	k.Extensions = get(r, &o.Extensions)
	for name, value := range k.Extensions {
		if name == "auth" || !extensionName.MatchString(name) || !extensionValue.MatchString(value) {
			r.reject(&o.Extensions, "needs names of letters alone, other than auth, and values of printable ASCII")
		}
	}
	if o.Token.given() {
		if o.TokenURL.given() {
			r.fail(&o.Token, "and %s are both set: keep one", o.TokenURL.name)
		}
		token := r.secret(&o.Token, "a bearer token")
		k.Credential = func(context.Context) (string, error) { return strings.TrimSpace(token()), nil }
		return
	}
	config := clientcredentials.Config{TokenURL: r.required(&o.TokenURL, "where to get a token, unless "+o.Token.name+" holds one")}
	if config.TokenURL == "" {
		return
	}
	if err := policy.CheckURL(config.TokenURL); err != nil {
		r.fail(&o.TokenURL, "is wrong: %v", err)
	}
	config.ClientID, config.Scopes = r.required(&o.ClientID, "client credentials need an id"), o.Scopes.value
	k.Credential = newTokens(o.TokenURL.name, config, r.secret(&o.ClientSecret, "client credentials need a secret")).get
}
