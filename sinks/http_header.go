package sinks

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/net/http/httpguts"

	"github.com/weir/weir/internal/message/delivery"
)

// maxKeyBytes keeps a key, encoded, well within the 8 KiB that servers commonly allow a header.
const maxKeyBytes = 1024

// configuredHeader checks header and returns a copy with canonical names.
func configuredHeader(header http.Header) (http.Header, error) {
	checked := http.Header{}
	for name, values := range header {
		if !httpguts.ValidHeaderFieldName(name) {
			// Not quoted: a mistyped name may hold the value.
			return nil, errors.New("a header's name is empty or has a character that HTTP forbids, such as a space or colon")
		}
		if delivery.ReservedHeader(name) {
			return nil, fmt.Errorf("header %s cannot be configured: it belongs to Weir or to the connection", name)
		}
		for _, value := range values {
			if value = strings.TrimSpace(value); !httpguts.ValidHeaderFieldValue(value) {
				return nil, fmt.Errorf("the value of header %s has a control character", name)
			}
			checked.Add(name, value)
		}
	}
	return checked, nil
}

// messageHeader returns those of m's headers that may pass, and Weir's own.
func (h *HTTP) messageHeader(m *Message) http.Header {
	header := make(http.Header, len(m.Headers)+8)
	var hopByHop []string
	event := slices.ContainsFunc(m.Headers, func(own Header) bool { return strings.EqualFold(own.Name, "ce_specversion") })
	for _, own := range m.Headers {
		name, value := own.Name, string(own.Value)
		if event && hasPrefixFold(name, "ce_") {
			// A CloudEvent in binary mode goes from Kafka's binding to that of HTTP.
			name, value = "ce-"+name[len("ce_"):], strings.ReplaceAll(percentEncode(value), `"`, "%22")
		}
		if strings.EqualFold(name, "Connection") {
			hopByHop = append(hopByHop, strings.Split(value, ",")...)
		}
		passes := h.pass.has(name) || h.pass.has(own.Name)
		if passes && httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(value) && !delivery.ReservedHeader(name) {
			header.Add(name, value)
		}
	}
	for _, name := range append(hopByHop, "Host", "Authorization") {
		header.Del(strings.TrimSpace(name))
	}
	if header.Get("User-Agent") == "" {
		header.Set("User-Agent", "weir")
	}
	header.Set(headerIdempotencyKey, idempotencyValue(m))
	header.Set(headerTenant, percentEncode(m.Tenant))
	if m.Class != "" {
		header.Set(headerClass, percentEncode(m.Class))
	}
	header.Set("Weir-Attempt", strconv.Itoa(m.Attempt))
	if h.webhooks {
		if header.Get("Content-Type") == "" && h.header.Get("Content-Type") == "" && json.Valid(m.Body) {
			header.Set("Content-Type", "application/json")
		}
		return header // where the message came from is not a customer's business
	}
	if m.Subject != "" {
		header.Set("Weir-Subject", percentEncode(m.Subject))
	}
	if m.Topic != "" {
		header.Set("Weir-Topic", percentEncode(m.Topic))
	}
	if m.Key != nil && len(m.Key) <= maxKeyBytes {
		header.Set("Weir-Key", percentEncode(string(m.Key)))
	}
	if m.Body == nil && m.Topic != "" {
		header.Set("Weir-Null-Body", "true") // a Kafka tombstone
	}
	return header
}

// idempotencyValue is m's idempotency key, encoded only if a text header cannot hold it.
func idempotencyValue(m *Message) string {
	if httpguts.ValidHeaderFieldValue(m.IdempotencyKey) {
		return m.IdempotencyKey
	}
	return percentEncode(m.IdempotencyKey)
}

// hideFromTransport respells the headers that make Go's transport repeat a POST without a body.
// It looks for the canonical spelling only, and servers ignore case.
func hideFromTransport(header http.Header) {
	for _, name := range []string{headerIdempotencyKey, "X-Idempotency-Key"} {
		if values, ok := header[name]; ok {
			delete(header, name)
			header[strings.ToLower(name)] = values
		}
	}
}

type signers []*webhooks.Webhook

func newSigners(secrets []string) (signers, error) {
	all := make(signers, len(secrets))
	for i, secret := range secrets {
		var err error
		if all[i], err = webhooks.NewWebhook(strings.TrimSpace(secret)); err != nil {
			return nil, fmt.Errorf("signing secret %d is not whsec_ followed by base64", i+1)
		}
	}
	return all, nil
}

// sign adds the Standard Webhooks headers. Without a secret, only webhooks get an id and a time.
func (h *HTTP) sign(header http.Header, m *Message) (err error) {
	all := h.signers
	if len(m.Webhook.Secrets) > 0 {
		if all, err = newSigners(m.Webhook.Secrets); err != nil {
			return err
		}
	}
	if len(all) == 0 && !h.webhooks {
		return nil
	}
	now, id := time.Now(), h.webhookID(m)
	header.Set(webhooks.HeaderWebhookID, id)
	header.Set(webhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if len(all) == 0 {
		return nil
	}
	signatures := make([]string, len(all))
	for i, signer := range all {
		if signatures[i], err = signer.Sign(id, now, m.Body); err != nil {
			return fmt.Errorf("sign: %w", err)
		}
	}
	header.Set(webhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	return nil
}

func (h *HTTP) webhookID(m *Message) string {
	own := m.Webhook.ID
	if h.webhooks {
		own = m.IdempotencyKey
	}
	// The specification forbids a dot, which separates the parts of what is signed.
	return cmp.Or(strings.ReplaceAll(percentEncode(own), ".", "%2E"), m.ID)
}
