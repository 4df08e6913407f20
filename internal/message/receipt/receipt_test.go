package receipt

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/weir/weir/internal/message/delivery"
)

// TestMain fixes the seed. Pass -rapid.seed=0 for a random one.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	m.Run()
}

func decode(t interface{ Fatalf(string, ...any) }, text []byte) (r record) {
	if err := json.Unmarshal(text, &r); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return r
}

func TestTheRecord(t *testing.T) {
	r := Receipt{
		ID: "r1", Outcome: Retry, Took: 42500 * time.Microsecond, Cost: 7, Error: "HTTP 500: <b>",
		StartedAt: time.Date(2026, 3, 1, 13, 0, 0, 250e6, time.FixedZone("", 3600)),
		Answer:    delivery.Answer{Status: 500, Body: []byte("a\n\"b\"")},
		Message: delivery.Message{
			ID: "m1", IdempotencyKey: "evt_1", Tenant: "acme", Attempt: 2, Body: []byte("private"),
			Webhook: delivery.Webhook{URL: "https://private", Secrets: []string{"private"}},
		},
	}
	want := `{"version":1,"receipt_id":"r1","tenant":"acme","class":"","id":"m1","idempotency_key":"evt_1","attempt":2,"outcome":"retry",` +
		`"status":500,"started_at":"2026-03-01T12:00:00.250000Z","seconds":0.0425,"cost":7,"error":"HTTP 500: <b>","body":"a\n\"b\"","body_cut":false}`
	if got := string(r.encode()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestABodyIsTextWhereItCanBe(t *testing.T) {
	for _, c := range []struct {
		body string
		cut  bool
		want string
	}{
		{"", false, `"body":"",`},
		{"né", true, `"body":"né",`},
		{"n😀"[:4], true, `"body":"n",`},
		{"né"[:2], false, `"body_base64":"bsM=",`},
		{"\xffé"[:2], true, `"body_base64":"/8M=",`},
		{"a\x00", false, `"body_base64":"YQA=",`},
	} {
		r := Receipt{Answer: delivery.Answer{Body: []byte(c.body), Cut: c.cut}}
		if got := string(r.encode()); !strings.HasSuffix(got, fmt.Sprintf(`"error":"",%s"body_cut":%t}`, c.want, c.cut)) {
			t.Errorf("%q: want %s in %s", c.body, c.want, got)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add("a\x00\xff", []byte("\x00"))
	f.Add(strings.Repeat("é", 400), []byte(strings.Repeat("😀", 300)))
	f.Fuzz(func(t *testing.T, text string, body []byte) {
		r := Receipt{Error: text, Message: delivery.Message{Class: text, IdempotencyKey: text}, Answer: delivery.Answer{Body: body}}
		for more := true; more; more = r.shrink() {
			line := r.encode()
			got := decode(t, line)
			kept, key := got.BodyBase64, ""
			if got.Body != nil {
				kept = []byte(*got.Body)
			}
			if got.IdempotencyKey != nil {
				key = *got.IdempotencyKey
			}
			if !bytes.HasPrefix(body, kept) || got.BodyCut != (len(kept) < len(body)) {
				t.Fatalf("%q is kept as %s", body, line)
			}
			if !utf8.Valid(line) || bytes.Contains(line, []byte("\n")) || got.Body != nil && !isText(kept) || !isText([]byte(got.Error+got.Class+key)) {
				t.Fatalf("%q is not one line of text without NUL", line)
			}
		}
		if len(r.Answer.Body) > 0 || len(r.Error) > shortestText || len(r.Message.IdempotencyKey) > shortestText {
			t.Fatalf("the least is %+v", r)
		}
	})
}

// shelf is a sink that keeps what refuse lets through.
type shelf struct {
	refuse func(delivery.Message) error
	mu     sync.Mutex
	kept   []delivery.Message
}

func (s *shelf) Send(ctx context.Context, m delivery.Message) error {
	_, err := s.SendBatch(ctx, []delivery.Message{m})
	return err
}

func (s *shelf) SendBatch(_ context.Context, batch []delivery.Message) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, m := range batch {
		if m.Tenant != batch[0].Tenant {
			panic("a batch has two tenants")
		}
		if err := s.refuse(m); err != nil {
			return i, err
		}
		s.kept = append(s.kept, m)
	}
	return len(batch), nil
}

func idsOf(receipts []Receipt, tenant string) (ids []string) {
	for _, r := range receipts {
		if r.Message.Tenant == tenant {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

func TestEachReceiptIsStoredOnceAndInOrderWhateverFails(t *testing.T) {
	const most = 1000
	tenants := []string{"a", "b", "c"}
	rapid.Check(t, func(t *rapid.T) {
		receipts, outages := make([]Receipt, rapid.IntRange(1, 20).Draw(t, "count")), map[string]int{}
		for i := range receipts {
			r := &receipts[i]
			r.ID, r.Message.Tenant = fmt.Sprint(i), rapid.SampledFrom(tenants).Draw(t, "tenant")
			r.Answer.Body = bytes.Repeat([]byte("x"), rapid.SampledFrom([]int{0, 500, 5000}).Draw(t, "size"))
			outages[r.ID] = rapid.IntRange(0, 2).Draw(t, "outages")
		}
		sink := &shelf{refuse: func(m delivery.Message) error {
			if len(m.Body) > most {
				return &delivery.RejectedError{Err: errors.New("too large")}
			}
			if outages[m.ID]--; outages[m.ID] >= 0 {
				return &delivery.BusyError{Err: errors.New("down")}
			}
			return nil
		}}
		for rest := slices.Clone(receipts); len(rest) > 0; {
			var err error
			if rest, err = (SinkWriter{Sink: sink}).Write(context.Background(), rest); (err == nil) != (len(rest) == 0) {
				t.Fatalf("%d are left, with the error %v", len(rest), err)
			}
		}
		var stored []Receipt
		for _, m := range sink.kept {
			got := decode(t, m.Body)
			given := receipts[slices.IndexFunc(receipts, func(r Receipt) bool { return r.ID == m.ID })]
			size, whole := len(*got.Body), len(given.Answer.Body)
			if got.BodyCut != (whole > most) || size != whole && (size < most/4 || !got.BodyCut) || m.IdempotencyKey != given.ID || m.Key != nil {
				t.Fatalf("a body of %d bytes is stored as %+v", whole, m)
			}
			stored = append(stored, given)
		}
		for _, tenant := range tenants {
			if got, want := idsOf(stored, tenant), idsOf(receipts, tenant); !slices.Equal(got, want) {
				t.Fatalf("%s has %v, want %v", tenant, got, want)
			}
		}
	})
}

func TestAReceiptThatNoCutHelpsIsKeptWholeAndNamed(t *testing.T) {
	sink := &shelf{refuse: func(m delivery.Message) error {
		if m.Tenant == "barred" {
			return &delivery.RejectedError{Err: errors.New("a constraint")}
		}
		return nil
	}}
	receipts := []Receipt{
		{ID: "1", Message: delivery.Message{Tenant: "barred"}, Answer: delivery.Answer{Body: []byte("answer")}},
		{ID: "2", Message: delivery.Message{Tenant: "other"}},
	}
	rest, err := SinkWriter{Sink: sink}.Write(t.Context(), receipts)
	if len(rest) != 1 || string(rest[0].Answer.Body) != "answer" || rest[0].Answer.Cut || len(sink.kept) != 1 {
		t.Errorf("%+v are left, and %+v stored", rest, sink.kept)
	}
	if text := fmt.Sprint(err); !strings.Contains(text, `"barred"`) || !strings.Contains(text, "a constraint") {
		t.Error(err)
	}
}
