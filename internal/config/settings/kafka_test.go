package settings

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"
)

const withOAuth = onKafka + "WEIR_KAFKA_SASL=OAUTHBEARER|"

func TestKafkaTuning(t *testing.T) {
	show := func(k Kafka) string {
		return fmt.Sprintln(k.ClientID, k.Rack, k.SessionTimeout, k.InboxTopic, k.ReplicationFactor, k.Compression)
	}
	if got := show(loaded(t, Worker, onKafka+"WEIR_POOL=p").Kafka); got != "weir-p  0s weir-p-inbox 0 zstd\n" {
		t.Errorf("defaults: %s", got)
	}
	if got := show(loaded(t, Worker, onKafka+"WEIR_KAFKA_CLIENT_ID=c|WEIR_KAFKA_RACK=eu-1a|WEIR_KAFKA_SESSION_TIMEOUT=45 seconds|"+
		"WEIR_KAFKA_INBOX_TOPIC=in|WEIR_KAFKA_REPLICATION_FACTOR=3|WEIR_KAFKA_COMPRESSION=LZ4").Kafka); got != "c eu-1a 45s in 3 lz4\n" {
		t.Errorf("given: %s", got)
	}
	want := map[string]string{"cleanup.policy": "compact,delete", "segment.bytes": "", "retention.ms": "-1"}
	for _, text := range []string{
		"cleanup.policy=compact,delete,segment.bytes=,retention.ms=-1",
		"segment.bytes = ; retention.ms = -1; cleanup.policy = \"compact,delete\",",
		"retention.ms=-1\r\ncleanup.policy=compact,delete\r\nsegment.bytes=",
	} {
		if got := loaded(t, Worker, onKafka+"WEIR_KAFKA_TOPIC_CONFIG="+text).Kafka.TopicConfig; !maps.Equal(got, want) {
			t.Errorf("%q read as %q", text, got)
		}
	}
}

func TestAStoredPoolsTopicsWinOverTheEnvironments(t *testing.T) {
	for inbox, want := range map[string]string{"": "weir-default-inbox", "in": "in"} {
		stored := loaded(t, Broker, onKafka+"WEIR_KAFKA_GROUP=g|WEIR_DELAY_TOPIC=late|WEIR_SHARDS=3|WEIR_KAFKA_INBOX_TOPIC="+inbox).Definition()
		s := loaded(t, Broker, onKafka+"WEIR_KAFKA_INBOX_TOPIC=next")
		if err := s.Adopt(stored); err != nil || s.Kafka.DelayTopic != "late" || s.Kafka.InboxTopic != want || s.Definition() != stored {
			t.Errorf("%+v gives %+v, %v", stored, s.Kafka, err)
		}
		if loaded(t, Broker, onNATS).Adopt(stored) == nil {
			t.Error("a Kafka pool was adopted on NATS")
		}
	}
}

func TestASinkOnAnotherClusterInheritsNothing(t *testing.T) {
	const source = onKafka + "WEIR_KAFKA_SASL=plain|WEIR_KAFKA_USER=u|WEIR_KAFKA_PASSWORD=p|WEIR_KAFKA_TLS=on|BROKERS=x|TOKEN=x|CA=x|"
	if sink := loaded(t, Worker, source+"WEIR_SINK=kafka:out").Sink; sink.OwnCluster || sink.Kafka.User != "u" || sink.Kafka.CurrentTLS == nil {
		t.Errorf("beside the source: %+v", sink.Kafka)
	}
	sink := loaded(t, Worker, source+"WEIR_SINK=kafka:jobs|WEIR_SINK_KAFKA_BROKERS=far").Sink
	if k := sink.Kafka; !sink.OwnCluster || k.Brokers[0] != "far:9092" || k.SASL+k.User != "" || k.Credential != nil || k.CurrentTLS != nil || k.Compression != "zstd" {
		t.Errorf("on its own cluster: %+v", k)
	}
	k := loaded(t, Worker, onNATS+"WEIR_SINK=kafka:out|WEIR_SINK_KAFKA_BROKERS=far|WEIR_SINK_KAFKA_SASL=oauthbearer|WEIR_SINK_KAFKA_OAUTH_TOKEN=t").Sink.Kafka
	if token, err := k.Credential(t.Context()); token != "t" {
		t.Errorf("token %q, %v", token, err)
	}
}

func TestKafkaCredentialsAreReadAtEachSignIn(t *testing.T) {
	for _, entries := range []string{
		withOAuth + "WEIR_KAFKA_OAUTH_TOKEN_FILE=", onKafka + "WEIR_KAFKA_SASL=plain|WEIR_KAFKA_USER=u|WEIR_KAFKA_PASSWORD_FILE=",
	} {
		path := file(t, "first")
		k := loaded(t, Worker, entries+path).Kafka
		for _, want := range []string{"first", "second"} {
			if err := os.WriteFile(path, []byte(want+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			if got, err := k.Credential(t.Context()); got != want {
				t.Errorf("got %q, %v; want %q", got, err, want)
			}
		}
	}
}

// issuer answers token requests in memory.
type issuer struct {
	issued     int
	down, hung bool
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	if i.hung {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	if id, secret, _ := r.BasicAuth(); i.down || id != "weir" || secret != "hunter2" || r.FormValue("scope") != "a b" {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, `{"error": "invalid_client", "error_description": "hunter2 is wrong"}`)
	} else {
		i.issued++
		fmt.Fprintf(w, `{"access_token": "t%d", "expires_in": 600}`, i.issued)
	}
	return w.Result(), nil
}

func TestClientCredentialsAreCachedAndRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := loaded(t, Worker, withOAuth+"WEIR_KAFKA_OAUTH_TOKEN_URL=http://127.0.0.1/token|WEIR_KAFKA_OAUTH_CLIENT_ID=weir|"+
			"WEIR_KAFKA_OAUTH_CLIENT_SECRET=hunter2|WEIR_KAFKA_OAUTH_SCOPES=a, b|WEIR_KAFKA_OAUTH_EXTENSIONS=logicalCluster=lkc-1, identityPoolId=p1,p2").Kafka
		if !maps.Equal(k.Extensions, map[string]string{"logicalCluster": "lkc-1", "identityPoolId": "p1,p2"}) {
			t.Errorf("extensions: %q", k.Extensions)
		}
		var server issuer
		ctx := context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Transport: &server})
		for i, step := range []struct {
			after time.Duration
			down  bool
			want  string
		}{
			{0, false, "t1"}, {299 * time.Second, false, "t1"}, {time.Second, false, "t2"}, {599 * time.Second, true, "t2"},
			{time.Second, true, `WEIR_KAFKA_OAUTH_TOKEN_URL: the answer is 401 "invalid_client"`}, {0, false, "t3"},
		} {
			time.Sleep(step.after)
			server.down = step.down
			got, err := k.Credential(ctx)
			if err != nil {
				got = err.Error()
			}
			if !strings.HasSuffix(got, step.want) {
				t.Errorf("step %d: got %q, want %q", i, got, step.want)
			}
		}
		time.Sleep(time.Hour)
		server.hung = true
		start := time.Now()
		if _, err := k.Credential(ctx); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != tokenTimeout {
			t.Errorf("a hung issuer: %v after %v", err, time.Since(start))
		}
	})
}

func TestAPoolHasOneInbox(t *testing.T) {
	usual, other := loaded(t, Worker, onKafka), loaded(t, Worker, onKafka+"WEIR_KAFKA_INBOX_TOPIC=in")
	if got := usual.Definition().Delay; got != "weir-default-delay" {
		t.Errorf("the usual pool is defined with %q", got)
	}
	if got := other.Differences(usual.Definition()); len(got) != 1 || !strings.Contains(got[0], "WEIR_KAFKA_INBOX_TOPIC") {
		t.Errorf("a worker with another inbox differs in %q", got)
	}
}
