package consumertest_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/consumer/consumertest"
	"github.com/weir/weir/sinks"
	"github.com/weir/weir/throttle"
)

func TestClassesFromGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &recorder{start: time.Now(), refuse: map[string]error{"ad 1": &sinks.BusyError{Err: errors.New("later"), RetryAfter: time.Hour}}}
		pool := consumertest.Start(t, consumer.Config{DefaultLimit: "1/min", ClassFrom: "header:Class"}, sink)
		a, ctx := pool.Admin(), t.Context()
		ok := func(errs ...error) {
			t.Helper()
			if err := errors.Join(errs...); err != nil {
				t.Fatal(err)
			}
		}
		publish := func(class, body string) {
			pool.Publish(sinks.Message{Tenant: "acme", Headers: []sinks.Header{{Name: "Class", Value: []byte(class)}}, Body: []byte(body)})
		}
		slow, err := throttle.Parse("1/10min")
		ok(err, a.SetDefaultClass(ctx, "otp", consumer.ClassRule{Priority: 9}), a.SetClass(ctx, "acme", "news-*", consumer.ClassRule{Limits: slow}),
			a.PauseClass(ctx, "acme", "news-*"), a.Wait(ctx))
		if a.PauseClass(ctx, "acme", "") == nil {
			t.Fatal("an empty class paused the whole tenant")
		}
		publish("ad", "ad 1")
		publish("news-1", "news 1")
		publish("news-1", "news 2")
		time.Sleep(10 * time.Second)
		classes, err := a.Classes(ctx, "acme")
		if news := classes["news-1"]; err != nil || !news.Paused || news.Waiting != 2 || news.Limit != slow.String() || classes["ad"].FailingSince.IsZero() {
			t.Errorf("classes: %+v, %v", classes, err)
		}
		publish("otp", "code")
		skipped, err := a.SkipClass(ctx, "acme", "ad")
		ok(err, a.ResumeClass(ctx, "acme", "news-*"))
		pool.Drain(time.Hour)

		dead, err := a.DeadLetters(ctx, "acme", 0)
		if err != nil || !skipped || len(dead) != 1 || dead[0].Class != "ad" {
			t.Errorf("dead letters: %+v, %v", dead, err)
		}
		if want := []string{"acme ad 1 at 0s", "acme code at 1m0s", "acme news 1 at 2m0s", "acme news 2 at 12m0s"}; !slices.Equal(sink.attempts, want) {
			t.Errorf("attempts: %q, want %q", sink.attempts, want)
		}
		if ok(a.DeleteClass(ctx, "acme", "news-*")); !errors.Is(a.DeleteClass(ctx, "acme", "news-*"), consumer.ErrNotFound) {
			t.Error("a rule was deleted twice")
		}
	})
}
