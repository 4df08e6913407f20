package compat

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/subject"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/calendar"
	"github.com/weir/weir/internal/policy/seal"
	"github.com/weir/weir/migrations"
	"github.com/weir/weir/sinks"
	"github.com/weir/weir/throttle"
)

// sample returns the bytes kept in testdata/formats/NAME, as hex if the name says so. The update
// flag keeps today's there if there are none yet.
func sample(t *testing.T, name string, today []byte) []byte {
	t.Helper()
	path, inHex := filepath.Join("testdata", "formats", name), filepath.Ext(name) == ".hex"
	if !exists(path) {
		if !*update {
			t.Fatalf("%s is missing: %s", path, howToUpdate)
		}
		if inHex {
			today = hex.AppendEncode(nil, today)
		}
		writeFile(t, path, append(today, '\n'))
	}
	data := readFile(t, path)
	if !inHex {
		return data
	}
	data, err := hex.DecodeString(strings.TrimSpace(string(data)))
	ok(t, err)
	return data
}

func wantEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func limits(t *testing.T, text string) throttle.Limits {
	t.Helper()
	parsed, err := throttle.Parse(text)
	ok(t, err)
	return parsed
}

// Between them, the messages set every field, and have nil and empty bytes wherever those differ.
var (
	fromNATS = &message.Message{
		Origin:  message.Origin{Partition: "ORDERS@1700000000000000000", Offset: 42, Time: 1767225600123456789},
		Subject: "orders.new", Body: []byte("{\"n\":1}\x00\xff"),
		Headers: []sinks.Header{{Name: "Tenant", Value: []byte("Café 1")}, {Name: "Empty", Value: []byte{}}, {Name: "Null"}},
		Tenant:  "Café 1", Cost: 300, OrderKey: 1<<63 + 5, Received: 1767225601000000000,
	}
	tombstone = &message.Message{
		Origin: message.Origin{Partition: "orders/3", Offset: 1 << 40, Time: 1767225600000000000},
		Topic:  "orders", Key: []byte("k"),
		Tenant: "_unknown", Cost: 1, Received: 1767225599000000000, Problem: "the cost is not a number",
	}
	empty       = &message.Message{Origin: message.Origin{Partition: "orders/0"}, Key: []byte{}, Body: []byte{}, Tenant: "acme", Cost: 1}
	byReference = &message.Message{Origin: fromNATS.Origin, Tenant: "acme", Cost: 2, Received: 1767225602000000000, ByReference: true}
)

func TestInboxRecord(t *testing.T) {
	want := []*message.Message{fromNATS, tombstone, empty, byReference}
	var record []byte
	for _, m := range want {
		record = message.Pack(record, m)
	}
	got, err := message.Unpack(sample(t, "inbox-record-1.hex", record))
	ok(t, err)
	wantEqual(t, want, got)
}

func TestDelayEnvelope(t *testing.T) {
	for name, want := range map[string]*message.Message{"nats": fromNATS, "tombstone": tombstone, "empty": empty, "reference": byReference} {
		envelope, _ := message.Wrap(want)
		got, err := message.Unwrap(sample(t, "delay-envelope-"+name+"-1.hex", envelope), want.Body)
		ok(t, err)
		wantEqual(t, want, got)
	}
}

func TestPackedDelayRecord(t *testing.T) {
	want := []message.Numbered{{Seq: 7, Message: fromNATS}, {Seq: 8, Message: tombstone}, {Seq: 300, Message: empty}, {Seq: 1 << 40, Message: byReference}}
	envelope, body := message.WrapAll(want)
	record, err := message.OpenRecord(sample(t, "delay-packed-envelope-2.hex", envelope), sample(t, "delay-packed-body-2.hex", body))
	ok(t, err)
	for _, m := range want {
		got, err := record.Find(m.Seq)
		ok(t, err)
		wantEqual(t, m.Message, got)
	}
}

func TestDeadLetterAndBlob(t *testing.T) {
	for name, want := range map[string]*message.Message{"dead-letter": tombstone, "blob": fromNATS} {
		got, err := message.Unmarshal(sample(t, name+"-1.hex", message.Marshal(want)))
		ok(t, err)
		wantEqual(t, want, got)
	}
}

func TestMessageOfAClass(t *testing.T) {
	want := *fromNATS
	want.Class = "bulk. é"
	packed, err := message.Unpack(sample(t, "inbox-record-class-2.hex", message.Pack(message.Pack(nil, &want), empty)))
	ok(t, err)
	wantEqual(t, []*message.Message{&want, empty}, packed)

	envelope, _ := message.Wrap(&want)
	got, err := message.Unwrap(sample(t, "delay-envelope-class-2.hex", envelope), want.Body)
	ok(t, err)
	wantEqual(t, &want, got)

	got, err = message.Unmarshal(sample(t, "dead-letter-class-2.hex", message.Marshal(&want)))
	ok(t, err)
	wantEqual(t, &want, got)
}

func TestLimiterState(t *testing.T) {
	// Each limiter passed one message of cost 6, a quarter of the way through a window of 1,024 s.
	const period = 1024 * time.Second
	spentAt := time.Unix(1_700_000*1024+256, 0)
	limit := func(algorithm throttle.Algorithm) throttle.Limit {
		return throttle.Limit{Count: 8, Period: period, Algorithm: algorithm}
	}
	for name, c := range map[string]struct {
		limits throttle.Limits
		wait   time.Duration // of a message of cost 4
	}{
		"token":   {throttle.Limits{{Count: 8, Period: period, Burst: 7}}, 384 * time.Second},
		"leaky":   {throttle.Limits{limit(throttle.LeakyBucket)}, 768 * time.Second},
		"fixed":   {throttle.Limits{limit(throttle.FixedWindow)}, 768 * time.Second},
		"log":     {throttle.Limits{limit(throttle.SlidingLog)}, period},
		"sliding": {throttle.Limits{limit(throttle.SlidingWindow)}, 768*time.Second + period/3},
		"joined": {throttle.Limits{
			limit(throttle.FixedWindow), {Count: 1, Period: 2 * period, Algorithm: throttle.SlidingLog, Messages: true},
		}, 2 * period},
	} {
		t.Run(name, func(t *testing.T) {
			fresh, err := throttle.New(c.limits)
			ok(t, err)
			wantEqual(t, 0, fresh.Take(spentAt, 6))
			state, err := fresh.MarshalBinary()
			ok(t, err)

			var stored throttle.Limiter
			ok(t, stored.UnmarshalBinary(sample(t, "limiter-"+name+"-1.hex", state)))
			wantEqual(t, c.limits.String(), stored.Limits().String())
			// A leaky bucket may let a message out 5 ms early.
			if wait := stored.Wait(spentAt, 4); (wait - c.wait).Abs() > 5*time.Millisecond {
				t.Errorf("the wait is %v, want %v", wait, c.wait)
			}
		})
	}
}

func TestStoredPolicy(t *testing.T) {
	want := policy.Settings{
		Limit: &throttle.Limits{
			{Count: 20, Period: time.Second, Burst: 50},
			{Count: 30, Period: 10 * time.Second, Algorithm: throttle.LeakyBucket},
			{Count: 500, Period: time.Minute, Algorithm: throttle.SlidingLog, Messages: true},
			{Count: 2000, Period: time.Hour, Algorithm: throttle.SlidingWindow},
			{Count: 10000, Period: 24 * time.Hour, Algorithm: throttle.FixedWindow},
		},
		Plan: new("pro"), Concurrency: new(4), Weight: new(3), MaxBacklog: new(int64(1000)), MaxAgeSeconds: new(int64(3600)),
		Overflow: new(policy.OverflowDrop), Adaptive: new(true), Shadow: new(false),
		URL: new("https://example.com/hook"), Secrets: []string{"whsec_bmV3", "whsec_b2xk"},
	}
	today, err := json.Marshal(want)
	ok(t, err)
	var got policy.Settings
	ok(t, json.Unmarshal(sample(t, "policy-1.json", today), &got))
	wantEqual(t, want, got)
}

func TestStoredRetries(t *testing.T) {
	want := policy.Settings{
		MaxAttempts: new(policy.UnlimitedAttempts), MaxBackoffSeconds: new(int64(900)), PauseAfterSeconds: new(int64(432000)), TTLSeconds: new(int64(120)),
	}
	today, err := json.Marshal(want)
	ok(t, err)
	var got policy.Settings
	ok(t, json.Unmarshal(sample(t, "policy-retries-2.json", today), &got))
	wantEqual(t, want, got)
}

// sampleKey encrypts nothing but these samples.
var sampleKey = strings.Repeat("5a", 32)

func TestStoredSecrets(t *testing.T) {
	keys, err := seal.Parse([]string{sampleKey})
	ok(t, err)
	rule := policy.Key{Kind: policy.Tenant, Name: "acme", Class: "otp"}
	want := policy.Settings{
		URL: new("https://user:word@example.com/hook?key=1"), Secrets: []string{"whsec_bmV3"}, Headers: map[string]string{"X-Key": "hush"}, Priority: new(9),
	}
	today, err := json.Marshal(keys.Seal(rule, want))
	ok(t, err)
	var got policy.Settings
	ok(t, json.Unmarshal(sample(t, "policy-secrets-2.json", today), &got))
	wantEqual(t, keys.IDs(), []string{seal.KeyOf(got.Secrets[0])})
	wantEqual(t, want, keys.Open(rule, got))
}

func TestStoredCalendar(t *testing.T) {
	want := policy.Settings{
		Limit:    &throttle.Limits{{Count: 8, Period: 30 * 24 * time.Hour, Algorithm: throttle.FixedWindow, Monthly: true, Delivered: true}},
		Timezone: new(calendar.Zone("Asia/Tokyo")), Hours: new(calendar.Hours("Mon-Fri 09:00-20:00, Sat 22:00-02:00")),
	}
	today, err := json.Marshal(want)
	ok(t, err)
	var got policy.Settings
	ok(t, json.Unmarshal(sample(t, "policy-calendar-2.json", today), &got))
	wantEqual(t, want, got)

	// Two messages of cost 3 were reserved at midnight in Tokyo on 1 February, and a second later.
	at := time.Date(2030, 1, 31, 15, 0, 0, 0, time.UTC)
	both := append(want.Limit.In("Asia/Tokyo"), throttle.Limit{Count: 1, Period: time.Second, Burst: 8})
	fresh, err := throttle.New(both)
	ok(t, err)
	wantEqual(t, 0, fresh.Reserve(at, 3)+fresh.Reserve(at.Add(time.Second), 3))
	var stored throttle.Limiter
	ok(t, stored.UnmarshalBinary(sample(t, "limiter-calendar-2.hex", fresh.MarshalRefundable())))
	wantEqual(t, both, stored.Limits())
	wantEqual(t, 28*24*time.Hour-2*time.Second, stored.Wait(at.Add(2*time.Second), 3))
	stored.Refund(at.Add(2*time.Second), 1, at, 3)
	wantEqual(t, 6, stored.Remaining(at.Add(2*time.Second), 1))
}

var tenants = []string{"acme", "_unknown", "acme:sms", "A-b_9", "a.b *>", "100%", "Café 1", "租户", "🙂\n"}

func TestSubjectTokens(t *testing.T) {
	var lines []string
	for _, tenant := range slices.Concat(tenants, []string{message.LaneOf("a.b", "otp é")}) {
		token := subject.Token(tenant)
		back, err := subject.Tenant(token)
		ok(t, err)
		wantEqual(t, tenant, back)
		lines = append(lines, fmt.Sprintf("%q %s", tenant, token))
	}
	wantListed(t, "fixed/subject-tokens", lines)
}

func TestShards(t *testing.T) {
	var lines []string
	for _, tenant := range slices.Concat(tenants, []string{strings.Repeat("long", 10)}) {
		for _, shards := range []int{7, 16, 256} {
			lines = append(lines, fmt.Sprintf("%s %q: %d of %d", message.ShardHash, tenant, message.ShardOf(tenant, shards), shards))
		}
	}
	wantListed(t, "fixed/shards", lines)
}

func TestMessageIDs(t *testing.T) {
	var lines []string
	for _, o := range []message.Origin{fromNATS.Origin, tombstone.Origin, empty.Origin} {
		lines = append(lines, fmt.Sprintf("%s offset %d time %d: %s", o.Partition, o.Offset, o.Time, o.ID()))
	}
	wantListed(t, "fixed/message-ids", lines)
}

func migrationFiles(t *testing.T) []string {
	names, err := fs.Glob(migrations.FS, "*.sql")
	ok(t, err)
	return names
}

func TestMigrationsNeverChange(t *testing.T) {
	var lines []string
	for _, name := range migrationFiles(t) {
		sql, err := migrations.FS.ReadFile(name)
		ok(t, err)
		lines = append(lines, fmt.Sprintf("%s %x", name, sha256.Sum256(sql)))
	}
	wantListed(t, "fixed/migrations", lines)
}
