package settings

import (
	"context"
	"crypto/tls"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/oauth2/clientcredentials"

	"github.com/weir/weir/internal/config/units"
	"github.com/weir/weir/internal/policy"
)

func (r *reader) kafkaSource(k *Kafka) {
	if k.Topics = r.list(&r.KafkaTopics); len(k.Topics) == 0 {
		r.fail(&r.KafkaTopics, "is required: the topics to read")
	}
	for _, topic := range k.Topics {
		if !IsTopic(topic) {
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
	if r.KafkaSessionTimeout.given() {
		k.SessionTimeout = r.duration(&r.KafkaSessionTimeout, time.Second, time.Hour)
	}
	if r.KafkaReplicationFactor.given() {
		k.ReplicationFactor = r.integer(&r.KafkaReplicationFactor, 1, math.MaxInt16)
	}
	k.TopicConfig = r.pairs(&r.KafkaTopicConfig)
}

func (r *reader) ownTopic(v *variable, topic string, k *Kafka) {
	switch {
	case !IsTopic(topic):
		r.reject(v, "is wrong: "+topicRule)
	case slices.Contains(k.Topics, topic):
		r.fail(v, "is one of %s, which would be a loop", r.KafkaTopics.name)
	}
}

func (r *reader) printable(v *variable, text string) string {
	if len(text) > 249 || strings.ContainsFunc(text, unicode.IsControl) {
		r.reject(v, "is not printable text of up to 249 bytes")
	}
	return text
}

func (v *kafkaVariables) given() bool {
	return slices.ContainsFunc([]*variable{&v.Brokers, &v.SASL, &v.User, &v.Password, &v.TLS, &v.ClientID, &v.PEM.CA, &v.PEM.Cert, &v.PEM.Key},
		(*variable).given) || v.oauthGiven()
}

func (v *kafkaVariables) oauthGiven() bool {
	o := &v.OAuth
	return slices.ContainsFunc([]*variable{&o.Token, &o.TokenURL, &o.ClientID, &o.ClientSecret, &o.Scopes, &o.Extensions}, (*variable).given)
}

func (r *reader) kafkaConnection(k *Kafka, v *kafkaVariables, pool string) {
	if k.Brokers = r.list(&v.Brokers); len(k.Brokers) == 0 {
		r.fail(&v.Brokers, "is required: a list of HOST:PORT")
	}
	for i, broker := range k.Brokers {
		if !strings.Contains(broker, ":") {
			k.Brokers[i] += ":9092"
		}
		if !isHostPort(k.Brokers[i]) {
			r.reject(&v.Brokers, "is not a list of HOST:PORT, with no scheme in front")
		}
	}
	k.ClientID = r.printable(&v.ClientID, strings.ReplaceAll(r.text(&v.ClientID), "<pool>", pool))
	k.Compression = r.choice(&r.KafkaCompression, "zstd", "lz4", "snappy", "gzip", "none")

	switch k.SASL = r.choice(&v.SASL, "plain", "scram-sha-256", "scram-sha-512", "oauthbearer"); {
	case k.SASL == "oauthbearer":
		r.oauth(k, v)
	case v.oauthGiven():
		r.fail(&v.SASL, "must be oauthbearer, since OAuth variables are set")
	case v.SASL.given():
		k.User = r.required(&v.User, "SASL needs a user")
		k.Password = Secret(r.required(&v.Password, "SASL needs a password"))
		k.Credential = func(context.Context) (string, error) { return v.Password.current() }
	case v.User.given() || v.Password.given():
		r.fail(&v.SASL, "is required with a user or password: plain, scram-sha-256 or scram-sha-512")
	}

	k.TLS = r.tls(&v.PEM.CA, &v.PEM.Cert, &v.PEM.Key)
	if v.TLS.given() {
		switch on, err := units.Bool(r.text(&v.TLS)); {
		case err != nil:
			r.reject(&v.TLS, err.Error())
		case !on && k.TLS != nil:
			r.fail(&v.TLS, "is off, but a certificate is set for Kafka")
		case on && k.TLS == nil:
			k.TLS = newTLS()
		}
	}
	if config := k.TLS; config != nil {
		k.CurrentTLS = func() *tls.Config { return config.Clone() }
	}
}

// extensionName and extensionValue are RFC 7628's, less line ends.
var extensionName, extensionValue = regexp.MustCompile(`^[A-Za-z]+$`), regexp.MustCompile(`^[ -~]+$`)

func (r *reader) oauth(k *Kafka, v *kafkaVariables) {
	o := &v.OAuth
	k.Extensions = r.pairs(&o.Extensions)
	for name, value := range k.Extensions {
		if name == "auth" || !extensionName.MatchString(name) || !extensionValue.MatchString(value) {
			r.reject(&o.Extensions, "needs names of letters alone, other than auth, and values of printable ASCII")
		}
	}
	if o.Token.given() {
		if o.TokenURL.given() {
			r.fail(&o.Token, "and %s are both set: keep one", o.TokenURL.name)
		}
		r.text(&o.Token)
		k.Credential = func(context.Context) (string, error) {
			token, err := o.Token.current()
			return strings.TrimSpace(token), err
		}
		return
	}
	config := clientcredentials.Config{TokenURL: r.required(&o.TokenURL, "where to get a token, unless "+o.Token.name+" holds one")}
	if config.TokenURL == "" {
		return
	}
	if err := policy.CheckURL(config.TokenURL); err != nil {
		r.fail(&o.TokenURL, "is wrong: %v", err)
	}
	config.ClientID, config.Scopes = r.required(&o.ClientID, "client credentials need an id"), r.list(&o.Scopes)
	r.required(&o.ClientSecret, "client credentials need a secret")
	k.Credential = newTokens(o.TokenURL.name, config, o.ClientSecret.current).get
}

var pairStart = regexp.MustCompile(`(?:^|[,;\s])[,;\s]*([A-Za-z][\w.-]*)[ \t]*=`)

// pairs reads name=value entries. A comma ends a value only where a name and = follow.
func (r *reader) pairs(v *variable) map[string]string {
	text := r.text(v)
	if text == "" {
		return nil
	}
	starts := pairStart.FindAllStringSubmatchIndex(text, -1)
	if starts == nil || starts[0][0] != 0 {
		r.reject(v, "is not a list of name=value")
		return nil
	}
	pairs := map[string]string{}
	for _, at := range slices.Backward(starts) {
		name, value := text[at[2]:at[3]], unquote(strings.TrimRight(text[at[1]:], ",; \t\r\n"))
		if other, ok := pairs[name]; ok && other != value {
			r.fail(v, "gives %.60s two values", name)
		}
		pairs[name], text = value, text[:at[0]]
	}
	return pairs
}
