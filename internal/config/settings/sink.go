package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/weir/weir/internal/message/extract"
	"github.com/weir/weir/internal/policy"
)

const (
	sinkForms  = "http(s)://…, webhooks, nats:SUBJECT, kafka:TOPIC, postgres:TABLE or stdout"
	tenantSlot = "{tenant}"
)

func (r *reader) sink(s *Settings) Sink {
	text := strings.TrimSpace(r.required(&r.Sink, sinkForms))
	kind, target, _ := strings.Cut(text, ":")
	kind, target = strings.ToLower(strings.TrimSpace(kind)), strings.TrimSpace(target)
	if kind == "http" || kind == "https" {
		if err := policy.CheckURL(kind + ":" + strings.ReplaceAll(target, tenantSlot, "t")); err != nil {
			r.fail(&r.Sink, "is wrong: %v", err)
		}
		return r.httpSink(kind+":"+target, s.Source)
	}
	if (kind == "webhooks" || kind == "webhook") && target == "" {
		return r.httpSink("", s.Source)
	}
	return r.batchSink(s, &r.Sink, sinkForms, kind, target)
}

// batchSink reads the forms of v that name a broker, Postgres or standard output.
func (r *reader) batchSink(s *Settings, v *text, forms, kind, target string) Sink {
	sink := Sink{Kind: kind, Target: Secret(target)}
	sample := strings.ReplaceAll(target, tenantSlot, "t")
	switch {
	case kind == "stdout" && target == "":
	case target == "" || !slices.Contains([]string{"nats", "kafka", "postgres"}, kind):
		r.fail(v, "is not one of %s", forms)
		return Sink{}
	case strings.HasPrefix(target, "//"):
		r.fail(v, "takes a subject, topic or table, as in %s:orders; the server goes in %s, %s or %s",
			kind, r.NATSURL.name, r.Kafka.Brokers.name, r.SinkDatabaseURL.name)
	case kind == "nats" && !isSubject(sample, false):
		r.fail(v, "needs a subject without wildcards or spaces after nats:")
	case kind == "kafka" && !isTopic(sample):
		r.fail(v, "is wrong: %s", topicRule)
	case kind == "kafka" && r.anyGiven("WEIR_SINK_KAFKA_"):
		sink.OwnCluster = true
		r.kafkaConnection(&sink.Kafka, &r.SinkKafka)
	case kind == "kafka" && s.Source == "kafka" && loops(target, s.Kafka):
		r.fail(v, "can name one of %s or the inbox or delay topic, which would be a loop", r.KafkaTopics.name)
	case kind == "postgres":
		if sink.DatabaseURL = r.database(&r.SinkDatabaseURL); sink.DatabaseURL == "" && r.DB == nil {
			sink.DatabaseURL = r.database(&r.DatabaseURL)
		}
	}
	return sink
}

// isOn reports whether the sink is reached by the variables of that broker.
func (s Sink) isOn(broker string) bool { return s.Kind == broker && !s.OwnCluster }

// loops reports whether some tenant's name turns the sink's topic into one that Weir reads.
func loops(topic string, k Kafka) bool {
	form, err := regexp.Compile("^" + strings.ReplaceAll(regexp.QuoteMeta(topic), regexp.QuoteMeta(tenantSlot), ".+") + "$")
	return err == nil && slices.ContainsFunc(append([]string{k.DelayTopic, k.InboxTopic}, k.Topics...), form.MatchString)
}

// httpSink is for webhooks if url is empty.
func (r *reader) httpSink(url, source string) Sink {
	sink := Sink{Kind: "http", Target: Secret(url), TLS: r.tls(&r.SinkTLS)}
	sink.MethodFrom = r.sinkRule(&r.SinkMethodFrom, source, extract.ParseMethod)
	sink.PathFrom = r.sinkRule(&r.SinkPathFrom, source, extract.ParsePath)
	sink.Outcome = r.sinkRule(&r.SinkOutcome, source, extract.ParseOutcome)
	sink.SettleFrom = r.sinkRule(&r.SettleFrom, source, extract.ParseSettle)
	sink.Webhooks, sink.AllowNets, sink.PassHeaders, sink.TenantTLS = url == "", r.allowNets(), r.passHeaders(), r.tenantTLS(sink.TLS)
	var err error
	if sink.Headers, err = parseHeaders(r.text(&r.SinkHeaders)); err != nil {
		r.fail(&r.SinkHeaders, "is wrong: %v", err)
	}
	secrets := splitList(r.text(&r.SinkSecrets), isSeparator)
	if err := policy.CheckSecrets(secrets); err != nil {
		r.fail(&r.SinkSecrets, "is wrong: %v", err)
	}
	if warning := policy.WarnOfSecrets(secrets); warning != "" && !r.ignoring {
		r.warnings = append(r.warnings, r.SinkSecrets.name+": "+warning)
	}
	for _, secret := range secrets {
		sink.SigningSecrets = append(sink.SigningSecrets, Secret(secret))
	}
	return sink
}

// parseHeaders reads a JSON object, or "Name: value" entries. Its errors repeat none of the text.
func parseHeaders(text string) (http.Header, error) {
	entries, err := headerEntries(strings.TrimSpace(text))
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	headers := http.Header{}
	for i, entry := range entries {
		name, value, ok := strings.Cut(entry, ":")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("header %d is not Name: value, in printable text", i+1)
		}
		headers.Add(name, value)
	}
	return headers, nil
}

var nextHeader = regexp.MustCompile(`,\s*([A-Za-z][\w-]*):(//|\s)?`)

func headerEntries(text string) ([]string, error) {
	switch {
	case text == "":
		return nil, nil
	case strings.HasPrefix(text, "{"):
		var object map[string]string
		if json.Unmarshal([]byte(text), &object) != nil {
			return nil, errors.New("it is not a JSON object of strings")
		}
		var entries []string
		for name, value := range object {
			entries = append(entries, name+":"+value)
		}
		slices.Sort(entries)
		return entries, nil
	case strings.Contains(text, "\n"):
		return slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" }), nil
	}
	return splitHeaderLine(strings.TrimSuffix(text, ",")), nil
}

// splitHeaderLine cuts at the commas that a header's name follows. That keeps values such as
// "a, b", "read:a, write:b" and "a, https://b" whole.
func splitHeaderLine(line string) []string {
	_, firstValue, _ := strings.Cut(line, ":")
	compact := !strings.HasPrefix(firstValue, " ")
	var entries []string
	start := 0
	for _, at := range nextHeader.FindAllStringSubmatchIndex(line, -1) {
		after := line[at[3]+1 : at[1]]
		if after != "//" && (after != "" || compact || unicode.IsUpper(rune(line[at[2]]))) {
			entries, start = append(entries, line[start:at[0]]), at[2]
		}
	}
	return append(entries, line[start:])
}
