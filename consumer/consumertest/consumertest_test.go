package consumertest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/consumer/consumertest"
	"github.com/weir/weir/sinks"
)

// recorder refuses the bodies that it is told to, and notes each attempt.
type recorder struct {
	mu       sync.Mutex
	start    time.Time
	refuse   map[string]error
	attempts []string
}

func (r *recorder) Send(_ context.Context, m sinks.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts = append(r.attempts, fmt.Sprintf("%s %s at %v", m.Tenant, m.Body, time.Since(r.start).Round(time.Minute)))
	err := r.refuse[string(m.Body)]
	delete(r.refuse, string(m.Body))
	return err
}

func TestLimitsRetriesAndReplaysInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &recorder{start: time.Now(), refuse: map[string]error{
			"busy": &sinks.BusyError{Err: errors.New("later"), RetryAfter: 3 * time.Minute},
			"bad":  &sinks.RejectedError{Err: errors.New("never")},
		}}
		pool := consumertest.Start(t, consumer.Config{DefaultLimit: "1/min", DefaultConcurrency: 1}, sink)
		for _, body := range []string{"busy", "bad", "good"} {
			pool.Publish(sinks.Message{Tenant: "acme", Body: []byte(body)})
		}
		pool.Drain(time.Hour)
		dead, err := pool.Admin().DeadLetters(t.Context(), "", 0)
		if err != nil || len(dead) != 1 {
			t.Fatalf("dead letters: %v, %v", dead, err)
		}
		for range 2 { // the second finds it queued already
			if err := pool.Admin().Replay(t.Context(), dead[0].ID); err != nil {
				t.Fatal(err)
			}
		}
		if pool.Drain(time.Hour); len(sink.attempts) != 5 {
			t.Errorf("drained before the replay was delivered: %q", sink.attempts)
		}
		pool.Publish(sinks.Message{Tenant: "acme", Body: []byte("last")})
		pool.Drain(time.Hour)
		want := []string{"acme busy at 0s", "acme busy at 3m0s", "acme bad at 4m0s", "acme good at 5m0s", "acme bad at 6m0s", "acme last at 7m0s"}
		if !slices.Equal(sink.attempts, want) {
			t.Errorf("attempts: %q", sink.attempts)
		}
	})
}

func TestAnEditIsInForceOnceWaitReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &recorder{start: time.Now()}
		pool := consumertest.Start(t, consumer.Config{DefaultLimit: "unlimited"}, sink)
		pool.Publish(sinks.Message{Tenant: "first"})
		pool.Drain(time.Minute)
		for i := range 20 {
			tenant := fmt.Sprint(i)
			if err := errors.Join(pool.Admin().Pause(t.Context(), tenant), pool.Admin().Wait(t.Context())); err != nil {
				t.Fatal(err)
			}
			pool.Publish(sinks.Message{Tenant: tenant})
			time.Sleep(37 * time.Millisecond)
		}
		took := time.Since(sink.start)
		time.Sleep(time.Minute)
		if synctest.Wait(); len(sink.attempts) != 1 || took > 30*time.Second {
			t.Errorf("after %v: %q", took, sink.attempts)
		}
	})
}

func TestAKafkaConfigNeedsNoClusterAndNoSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := &recorder{start: time.Now()}
		missing := t.TempDir() + "/secret"
		pool := consumertest.Start(t, consumer.Config{KafkaTopics: []string{"jobs"}, TenantFrom: "key", DefaultLimit: "unlimited", Variables: map[string]string{
			"WEIR_KAFKA_SASL": "plain", "WEIR_KAFKA_USER": "app", "WEIR_KAFKA_PASSWORD_FILE": missing, "WEIR_ADMIN_TOKEN_FILE": missing,
		}}, sink)
		pool.Publish(sinks.Message{Topic: "jobs", Key: []byte("acme"), Body: []byte("a")})
		if pool.Drain(time.Minute); !slices.Equal(sink.attempts, []string{"acme a at 0s"}) {
			t.Errorf("attempts: %q", sink.attempts)
		}
	})
}

// doomed is a test that is meant to fail.
type doomed struct {
	*testing.T
	said []string
}

func (d *doomed) FailNow() { runtime.Goexit() }
func (d *doomed) Errorf(format string, args ...any) {
	d.said = append(d.said, fmt.Sprintf(format, args...))
}
func (d *doomed) Fatalf(format string, args ...any) { d.Errorf(format, args...); d.FailNow() }

func TestFailuresSayWhy(t *testing.T) {
	for want, cfg := range map[string]consumer.Config{
		"after 30s, messages still waiting: 1": {DefaultLimit: "1/min"},
		"WEIR_DEFAULT_LIMIT is required":       {},
		"the tenant comes from json:to":        {DefaultLimit: "1/min", TenantFrom: "json:to"},
	} {
		var d doomed
		synctest.Test(t, func(t *testing.T) {
			d.T = t
			var test sync.WaitGroup
			test.Go(func() {
				pool := consumertest.Start(&d, cfg, new(recorder))
				pool.Publish(sinks.Message{Tenant: "acme"})
				pool.Publish(sinks.Message{Tenant: "acme"})
				pool.Drain(30 * time.Second)
			})
			test.Wait()
		})
		if len(d.said) != 1 || !strings.Contains(d.said[0], want) {
			t.Errorf("got %q, want %q", d.said, want)
		}
	}
}

// Each message reserves 400 of 1,000, so unsettled only two would go in a day.
func TestASinkSettlesItsCostOrSkips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		pool := consumertest.Start(t, consumer.Config{DefaultLimit: "1000/day fixed", DefaultConcurrency: 1, CostFrom: "json:most"},
			sinks.Func(func(ctx context.Context, m sinks.Message) error {
				if len(calls)%2 == 0 {
					calls = append(calls, "skip")
					return fmt.Errorf("opted out: %w", sinks.ErrSkip)
				}
				calls = append(calls, "send")
				sinks.Settle(ctx, 250)
				return nil
			}))
		for range 10 {
			pool.Publish(sinks.Message{Tenant: "acme", Body: []byte(`{"most":400}`)})
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		dead, err := pool.Admin().DeadLetters(t.Context(), "", 0)
		if got := strings.Join(calls, " "); got != "skip send skip send skip send" || err != nil || len(dead) > 0 {
			t.Errorf("the sink saw %q, and the dead letters are %v, %v", got, dead, err)
		}
	})
}
