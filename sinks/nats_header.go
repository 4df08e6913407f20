package sinks

import (
	"maps"
	"net/textproto"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/net/http/httpguts"
)

// encodedPrefix goes before a header that NATS would refuse or alter. Its name and value are percent-encoded.
const encodedPrefix = "Weir-Encoded-"

// natsHeaders are tried in turn, for as long as a message is refused for its size.
var natsHeaders = [...]func(*Message) nats.Header{fullNATSHeader, ownNATSHeader, plainNATSHeader}

// fullNATSHeader returns m's headers and Weir's own.
func fullNATSHeader(m *Message) nats.Header {
	header := ownNATSHeader(m)
	for _, h := range m.Headers {
		if strings.EqualFold(h.Name, headerIdempotencyKey) {
			delete(header, h.Name)
		}
	}
	values := []string{m.ID, percentEncode(m.Tenant), idempotencyValue(m)}
	header[jetstream.MsgIDHeader] = values[0:1:1]
	header[headerTenant] = values[1:2:2]
	header[headerIdempotencyKey] = values[2:3:3]
	if m.Class != "" {
		header.Set(headerClass, percentEncode(m.Class))
	}
	if m.Key != nil {
		header.Set("Weir-Key", percentEncode(string(m.Key)))
	}
	if m.Body == nil && m.Topic != "" {
		header.Set("Weir-Null-Body", "true") // a Kafka tombstone
	}
	return header
}

// ownNATSHeader returns all of m's headers, renamed where they would be acted on or damaged.
func ownNATSHeader(m *Message) nats.Header {
	header := make(nats.Header, len(m.Headers)+3)
	for _, h := range m.Headers {
		name, value := h.Name, string(h.Value)
		switch {
		// NATS allows the same names as HTTP.
		case !httpguts.ValidHeaderFieldName(name) || strings.ContainsAny(value, "\r\n") || textproto.TrimString(value) != value:
			name = encodedPrefix + escapeBytes(name, '%', func(b byte) bool { return b != '%' && httpguts.IsTokenRune(rune(b)) })
			value = percentEncode(value)
		case isActiveOnNATS(name):
			name = inertPrefix + name
		}
		header.Add(name, value)
	}
	return header
}

// plainNATSHeader returns only the headers that need no prefix, so it is never larger than the producer's.
func plainNATSHeader(m *Message) nats.Header {
	header := ownNATSHeader(m)
	maps.DeleteFunc(header, func(name string, _ []string) bool { return strings.HasPrefix(name, weirPrefix) })
	return header
}

// isActiveOnNATS reports whether the server, a client library or a reader of Weir's headers acts on name.
func isActiveOnNATS(name string) bool {
	return hasPrefixFold(name, "Nats-") || hasPrefixFold(name, weirPrefix) || strings.EqualFold(name, "Status") ||
		strings.EqualFold(name, "Description") || strings.EqualFold(name, "KV-Operation")
}
