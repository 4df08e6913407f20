package extract

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/delivery"
)

const (
	keyHeader = "Idempotency-Key"
	// maxIDBytes is the longest idempotency key that providers commonly take.
	maxIDBytes = 255
)

// WithID returns r with a rule for the producer's own id, which is written like the tenant's.
func (r Rules) WithID(idFrom string) (_ Rules, err error) {
	r.id, err = parsePlaces(idFrom)
	return r, err
}

// KeepingIDs returns r with replays that keep their idempotency key.
func (r Rules) KeepingIDs() Rules {
	r.keepIDs = true
	return r
}

// ReplayHeaders returns the headers for the replay of a dead letter, which gets a new ID.
func (r Rules) ReplayHeaders(dead *message.Message) []delivery.Header {
	if own, _ := dead.Header(keyHeader); !r.keepIDs || len(bytes.TrimSpace(own)) > 0 {
		return dead.Headers
	}
	return slices.Concat([]delivery.Header{{Name: keyHeader, Value: []byte(dead.Origin.ID().String())}}, dead.Headers)
}

// Identify gives a message the producer's own id as its IdempotencyKey and webhook id, if a rule finds one.
func (r Rules) Identify(m *delivery.Message) {
	if r.id == nil {
		return
	}
	v := ViewOf(m)
	if id, err := idOf(r.id, &v); err == nil {
		m.IdempotencyKey, m.Webhook.ID = id, id
	}
}

// idOf needs every part. With one missing, different messages would pass for repeats of each other.
func idOf(places []place, v *View) (string, error) {
	var id []byte
	for i := range places {
		part, why := places[i].find(v)
		if part == "" {
			return "", places[i].missing("nothing", why)
		}
		if i > 0 {
			id = append(id, ':')
		}
		if len(places) > 1 {
			part = idPart.Replace(part)
		}
		id = append(id, part...)
	}
	if len(id) > maxIDBytes {
		sum := sha256.Sum256(id)
		return hex.EncodeToString(sum[:]), nil
	}
	return string(id), nil
}

// idPart keeps the parts "a:b" and "c" apart from "a" and "b:c".
var idPart = strings.NewReplacer("%", "%25", ":", "%3A")
