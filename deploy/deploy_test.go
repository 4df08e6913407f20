// Package deploy_test checks the deployment files against each other and against the settings.
package deploy_test

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/internal/config/settings"
)

// leaving is how long a worker may take to stop, beyond WEIR_DRAIN_TIMEOUT.
const leaving = 5 * time.Second

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func decode[T any](t *testing.T, path string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(read(t, path)), &value); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return value
}

// load returns the settings of an environment that has no other WEIR_ variable, and expects no warning.
func load(t *testing.T, need settings.Need, env map[string]string) *settings.Settings {
	t.Helper()
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "WEIR_") {
			t.Setenv(name, "")
		}
	}
	for name, value := range env {
		t.Setenv(name, value)
	}
	s, err := settings.Load(need)
	if err != nil {
		t.Fatal(err)
	}
	if len(s.Warnings) > 0 {
		t.Errorf("warnings: %q", s.Warnings)
	}
	return s
}

func TestPromtool(t *testing.T) {
	for _, args := range []string{
		"check config --syntax-only prometheus/prometheus.yml",
		"check rules prometheus/alerts.yml",
		"test rules prometheus/alerts_test.yml",
	} {
		read(t, args[strings.LastIndex(args, " ")+1:]) // so that Go's test cache sees a change
		if out, err := exec.Command("promtool", strings.Fields(args)...).CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
}

func TestEveryAlertHasARunbookAndATest(t *testing.T) {
	type rule struct {
		Alert       string
		Annotations map[string]string
	}
	var alerts, runbooks []string
	tests := read(t, "prometheus/alerts_test.yml")
	for _, r := range decode[struct{ Groups []struct{ Rules []rule } }](t, "prometheus/alerts.yml").Groups[0].Rules {
		alerts = append(alerts, r.Alert)
		if url := r.Annotations["runbook_url"]; !strings.HasSuffix(url, "docs/runbooks.md#"+strings.ToLower(r.Alert)) {
			t.Errorf("%s links %q", r.Alert, url)
		}
		if !strings.Contains(tests, `alertname="`+r.Alert+`"`) {
			t.Errorf("no test makes %s fire", r.Alert)
		}
	}
	for _, heading := range regexp.MustCompile(`(?m)^### (.*)`).FindAllStringSubmatch(read(t, "../docs/runbooks.md"), -1) {
		runbooks = append(runbooks, heading[1])
	}
	if len(alerts) == 0 || !slices.Equal(alerts, runbooks) {
		t.Errorf("the alerts are %q, and the runbooks %q", alerts, runbooks)
	}
}

func TestCompose(t *testing.T) {
	type service struct {
		Command, Ports []string
		Environment    map[string]string
		Grace          time.Duration `yaml:"stop_grace_period"`
	}
	workers := map[string]int{}
	for name, s := range decode[struct{ Services map[string]service }](t, "../docker-compose.yml").Services {
		t.Run(name, func(t *testing.T) {
			for _, port := range s.Ports {
				if !strings.HasPrefix(port, "127.0.0.1:") {
					t.Errorf("publishes %s", port)
				}
			}
			if slices.Contains(s.Command, "traffic") {
				load(t, settings.Producer, s.Environment)
			} else if strings.Contains(name, "worker") {
				worker := load(t, settings.Worker, s.Environment)
				if workers[worker.Source]++; s.Grace <= worker.DrainTimeout+leaving {
					t.Errorf("has %s to stop", s.Grace)
				}
			}
		})
	}
	if workers["nats"] != 3 || workers["kafka"] != 3 {
		t.Errorf("workers: %v", workers)
	}
}

// configMap returns the settings in a kustomization, with those that the manual puts in the secret.
func configMap(t *testing.T, dir, behavior string, secrets ...string) *settings.Settings {
	t.Helper()
	generator := decode[struct {
		Maps []struct {
			Name, Behavior string
			Literals       []string
		} `yaml:"configMapGenerator"`
	}](t, "kubernetes/"+dir+"/kustomization.yaml").Maps[0]
	if generator.Name != "weir" || generator.Behavior != behavior {
		t.Errorf("the ConfigMap is %q, with the behavior %q", generator.Name, generator.Behavior)
	}
	env := map[string]string{"WEIR_DATABASE_URL": "postgres://postgres/weir"}
	for _, literal := range slices.Concat(generator.Literals, secrets) {
		name, value, _ := strings.Cut(literal, "=")
		env[name] = value
	}
	return load(t, settings.Worker, env)
}

func TestKubernetesOnNATS(t *testing.T) { checkWorkload(t, configMap(t, "base", ""), "nats") }

func TestKubernetesOnKafka(t *testing.T) {
	checkWorkload(t, configMap(t, "kafka", "replace", "WEIR_KAFKA_USER=weir", "WEIR_KAFKA_PASSWORD=secret"), "kafka")
}

// checkWorkload expects the Deployment and KEDA's ScaledObject to suit the settings.
func checkWorkload(t *testing.T, s *settings.Settings, source string) {
	if s.Source != source {
		t.Errorf("the source is %s", s.Source)
	}

	type pod struct {
		Grace int `yaml:"terminationGracePeriodSeconds"`
	}
	deployment := decode[struct {
		Spec struct{ Template struct{ Spec pod } }
	}](t, "kubernetes/base/deployment.yaml")
	if grace := time.Duration(deployment.Spec.Template.Spec.Grace) * time.Second; grace <= s.DrainTimeout+leaving {
		t.Errorf("a worker has %s to stop", grace)
	}

	scaler := decode[struct {
		Spec struct {
			Max      int `yaml:"maxReplicaCount"`
			Triggers []struct{ Metadata struct{ Query string } }
		}
	}](t, "kubernetes/keda/scaled-object.yaml").Spec
	if scaler.Max != s.Shards || len(scaler.Triggers) == 0 {
		t.Errorf("%d triggers scale to %d workers, for %d shards", len(scaler.Triggers), scaler.Max, s.Shards)
	}
	for _, trigger := range scaler.Triggers {
		q := trigger.Metadata.Query
		if !strings.Contains(q, "weir_pool_lag_") || strings.Contains(q, "backlog") || !strings.Contains(q, `pool="`+s.Pool+`"`) {
			t.Errorf("not the lag of pool %s: %s", s.Pool, q)
		}
	}
}
