package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/integration/internal/rig"
)

const (
	grafanaFile = "../deploy/grafana/dashboards/weir.json"
	alertsFile  = "../deploy/prometheus/alerts.yml"
	kedaFile    = "../deploy/kubernetes/keda/scaled-object.yaml"

	scrapeToken = "the-token-of-the-scraper"
	// rateWindow stands for Grafana's $__rate_interval. It spans the test, so a rate times it is a count.
	rateWindow = time.Hour
)

func TestPrometheusScrapesAFloodedPool(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=100/s", "WEIR_VIEWER_TOKEN="+scrapeToken, "WEIR_METRICS_TOP=1", "WEIR_METRICS_TENANTS=quiet-0")
	p.Receiver.Script(func(r rig.Request) (a rig.Answer) {
		if r.Tenant == "refused" {
			a.Status = http.StatusUnprocessableEntity
		}
		return a
	})
	// A limit that a slow machine could not reach would leave more of the flood under it than its burst.
	p.Run("limit", "set", "noisy", "1/h burst=100")
	// The panels of caps and classes need one of each.
	p.Run("limit", "set", "--shared", "--class", "bulk", "10000000/day fixed")
	workers := p.Start(3, `WEIR_CLASS_FROM=cel:headers.tenant == "noisy" ? "bulk" : ""`)
	prom := startPrometheus(t, workers)
	prom.await("a first reading from each worker", `count(weir_pool_messages_delivered_total == 0)`, 3)

	quiet := rig.Tenants("quiet", 30)
	endFlow := p.Flow(rig.Traffic{Tenants: quiet, Rate: 5})
	p.Dump("refused", 3)
	p.Dump("noisy", rig.Size(3000, 30_000))
	prom.await("the flood's backlog", `count(weir_tenant_backlog_messages{tenant="noisy"} > 1000)`, 3)
	prom.await("deliveries by each worker", `count(weir_worker_messages_delivered_total > 0)`, 3)

	panels := grafanaQueries(t)
	for _, query := range slices.Concat(slices.Collect(maps.Values(panels)), kedaQueries(t)) {
		rig.Await(t, "data for "+query, func() error { _, err := prom.query(query); return err })
	}
	prom.checkNames(grafanaFile, alertsFile, kedaFile)
	checkAnonymousScrape(t, workers[0])

	endFlow()
	p.AwaitDelivered(quiet...)
	p.Run("tenant", "pause", "noisy")
	prom.await("the pause", `count(weir_tenant_waiting_on{tenant="noisy", reason="pause"})`, 3)
	rig.Await(t, "Grafana to agree with the receiver", func() error {
		return errors.Join(prom.agreesOnPool(p, panels, quiet), prom.agreesOnWorkers(p, panels))
	})
	prom.await("the top tenant and the watched one alone", `count(max by (tenant) (weir_tenant_info))`, 2)
	rig.Await(t, "the alerts", prom.rulesAreHealthy)

	p.Lead().Stop()
	prom.await("the hand-over", panels["Workers/Workers"], 2)
	rig.Await(t, "the pool's series to be as they were", func() error { return prom.agreesOnPool(p, panels, quiet) })
}

// agreesOnPool compares the pool-wide panels with what was published and what the receiver took.
func (s prometheusServer) agreesOnPool(p *rig.Pool, panels map[string]string, quiet []string) error {
	noisy, refused := p.Receiver.Accepted("noisy"), p.Published("refused")
	received, delivered := p.Published("noisy")+refused, noisy
	for _, tenant := range quiet {
		received, delivered = received+p.Published(tenant), delivered+p.Receiver.Accepted(tenant)
	}
	waiting := p.Published("noisy") - noisy
	return errors.Join(
		s.is(panels["Received/Received"], received), s.is(panels["Delivered/Delivered"], delivered),
		s.is(panels["Dead letters/Dead letters"], refused), s.is(panels["Lost/Lost"], 0),
		s.is(panels["Backlog/in the delay log"]+" + "+panels["Backlog/held in memory"], waiting),
		s.is(panels["Backlog by tenant/{{tenant}}"], waiting), s.is(panels["Tenants with a backlog/tenants"], 1),
		s.is(panels["Source/messages"], 0), s.is(panels["Inbox/records"], 0), s.is(panels["Slots/tenants"], 0),
		s.is(panels["Unowned shards/Unowned shards"], 0), s.is(panels["Stuck for/Stuck for"], 0),
		s.is(`max(weir_tenant_messages_delivered_total{tenant="noisy"})`, noisy),
		s.is(`max(weir_tenant_messages_delivered_total{tenant="quiet-0"})`, p.Receiver.Accepted("quiet-0")),
		s.addsUpTo(panels["Messages per second/received"], received), s.addsUpTo(panels["Messages per second/delivered"], delivered),
	)
}

// agreesOnWorkers compares the series that add up across workers with the receiver's requests.
func (s prometheusServer) agreesOnWorkers(p *rig.Pool, panels map[string]string) error {
	requests, refused := len(p.Receiver.Requests()), len(p.Receiver.Requests("refused"))
	underLimit := requests - len(p.Receiver.Requests("noisy"))
	timed, err := s.query(`sum(weir_worker_start_latency_seconds_count)`)
	return errors.Join(err,
		s.is(panels["Workers/Workers"], 3), s.is(panels["Not ready/Not ready"], 0),
		s.is(`sum(weir_worker_messages_delivered_total)`, requests-refused),
		s.is(`sum(weir_worker_sends_total{outcome="delivered"})`, requests-refused),
		s.is(`sum(weir_worker_sends_total{outcome="rejected"})`, refused),
		s.is(`sum(weir_worker_send_duration_seconds_count)`, requests),
		s.addsUpTo(panels["Sends per second/{{outcome}}"], requests),
		s.addsUpTo(panels["Delivered per second by worker/{{instance}}"], requests-refused),
		// Of the flood, only its burst was under the limit.
		rig.Want(timed > float64(underLimit/2) && timed < float64(underLimit+150), "%v latencies of %d messages under their limit", timed, underLimit),
	)
}

func checkAnonymousScrape(t *testing.T, w *rig.Worker) {
	status, text := w.Get("/metrics")
	rig.Check(t,
		rig.Want(status == http.StatusOK && strings.Contains(text, "weir_pool_backlog_messages{"), "without a token: %d\n%s", status, text),
		rig.Want(!strings.Contains(text, "noisy") && !strings.Contains(text, "quiet-0"), "a scrape without a token names tenants"))

	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, w.URL()+"/metrics", nil)
	rig.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+scrapeToken)
	response, err := http.DefaultClient.Do(request)
	rig.Must(t, err)
	defer response.Body.Close()
	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = response.Body
	if out, err := lint.CombinedOutput(); err != nil {
		t.Errorf("promtool check metrics: %v\n%s", err, out)
	}
}

func deployFile(t *testing.T, path string) []byte {
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return text
}

// grafanaQueries returns the dashboard's queries by "panel/legend", with its variables filled in.
func grafanaQueries(t *testing.T) map[string]string {
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	rig.Must(t, json.Unmarshal(deployFile(t, grafanaFile), &dashboard))
	variables := strings.NewReplacer("$pool", "default", "$__rate_interval", fmt.Sprintf("%.0fs", rateWindow.Seconds()))
	queries := map[string]string{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			name := panel.Title + "/" + target.LegendFormat
			rig.Check(t, rig.Want(queries[name] == "", "two queries are named %s", name))
			queries[name] = variables.Replace(target.Expr)
		}
	}
	return queries
}

func kedaQueries(t *testing.T) (queries []string) {
	var scaler struct {
		Spec struct {
			Triggers []struct{ Metadata struct{ Query string } }
		}
	}
	rig.Must(t, yaml.Unmarshal(deployFile(t, kedaFile), &scaler))
	for _, trigger := range scaler.Spec.Triggers {
		queries = append(queries, trigger.Metadata.Query)
	}
	return queries
}

type prometheusServer struct {
	t   *testing.T
	url string
}

// startPrometheus scrapes the workers each second, with the real alert rules.
func startPrometheus(t *testing.T, workers []*rig.Worker) prometheusServer {
	var targets []string
	for _, w := range workers {
		targets = append(targets, strconv.Quote(strings.TrimPrefix(w.URL(), "http://")))
	}
	rules, err := filepath.Abs(alertsFile)
	rig.Must(t, err)
	dir := t.TempDir()
	rig.Must(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: weir, authorization: {credentials: %s}, static_configs: [{targets: [%s]}]}]
`, rules, scrapeToken, strings.Join(targets, ",")), 0o600))
	_, err = exec.LookPath("prometheus")
	rig.Must(t, err)

	// The shell ends it when its input closes, so it dies with the test even if no cleanup runs.
	cmd := exec.Command("sh", "-c", `prometheus --config.file=prometheus.yml --storage.tsdb.path=data \
		--web.listen-address=127.0.0.1:0 >log 2>&1 & read -r _; kill -9 $!; wait`)
	cmd.Dir = dir
	input, err := cmd.StdinPipe()
	rig.Must(t, errors.Join(err, cmd.Start()))
	t.Cleanup(func() { rig.Check(t, input.Close(), cmd.Wait()) })

	var address [][]byte
	rig.Await(t, "Prometheus to listen", func() error {
		log, err := os.ReadFile(filepath.Join(dir, "log"))
		address = regexp.MustCompile(`address=(127\.0\.0\.1:[1-9]\d*)`).FindSubmatch(log)
		return errors.Join(err, rig.Want(address != nil, "its log is %s", log))
	})
	return prometheusServer{t, "http://" + string(address[1])}
}

func prometheusGet[T any](s prometheusServer, path string) (T, error) {
	var answer struct {
		Data  T
		Error string
	}
	response, err := (&http.Client{Timeout: rig.Patience()}).Get(s.url + "/api/v1/" + path)
	if err != nil {
		return answer.Data, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer.Data, errors.Join(err, rig.Want(response.StatusCode == http.StatusOK, "%s: %s", response.Status, answer.Error))
}

// query adds up the series of a result, and fails unless it has some and all are numbers.
func (s prometheusServer) query(expr string) (sum float64, err error) {
	data, err := prometheusGet[struct {
		Result []struct{ Value [2]json.RawMessage }
	}](s, "query?query="+url.QueryEscape(expr))
	for _, series := range data.Result {
		value, parseErr := strconv.ParseFloat(strings.Trim(string(series.Value[1]), `"`), 64)
		sum, err = sum+value, errors.Join(err, parseErr)
	}
	return sum, errors.Join(err, rig.Want(len(data.Result) > 0 && !math.IsNaN(sum) && !math.IsInf(sum, 0), "%s has no data", expr))
}

func (s prometheusServer) is(expr string, want int) error {
	got, err := s.query(expr)
	return errors.Join(err, rig.Want(got == float64(want), "%s is %v, want %d", expr, got, want))
}

// addsUpTo allows for Prometheus extrapolating a rate past its last sample.
func (s prometheusServer) addsUpTo(rate string, want int) error {
	got, err := s.query(rate)
	got *= rateWindow.Seconds()
	return errors.Join(err, rig.Want(got > 0.99*float64(want) && got < 1.25*float64(want), "%s adds up to %.0f, want %d", rate, got, want))
}

func (s prometheusServer) await(what, expr string, want int) {
	s.t.Helper()
	rig.Await(s.t, what, func() error { return s.is(expr, want) })
}

// checkNames expects every metric that the files name to have been scraped.
func (s prometheusServer) checkNames(files ...string) {
	scraped, err := prometheusGet[[]string](s, "label/__name__/values")
	rig.Must(s.t, err)
	for _, file := range files {
		names := regexp.MustCompile(`\bweir_[a-z]+_\w+`).FindAllString(string(deployFile(s.t, file)), -1)
		rig.Check(s.t, rig.Want(len(names) > 0, "%s names no metric", file))
		for _, name := range names {
			rig.Check(s.t, rig.Want(slices.Contains(scraped, name), "%s names %s, which does not exist", file, name))
		}
	}
}

// rulesAreHealthy expects every rule to evaluate, and none to fire but that of the dead letters.
func (s prometheusServer) rulesAreHealthy() error {
	data, err := prometheusGet[struct {
		Groups []struct {
			Rules []struct{ Name, Health, State, LastError string }
		}
	}](s, "rules")
	if err != nil || len(data.Groups) != 1 {
		return errors.Join(err, fmt.Errorf("the rules are %+v", data))
	}
	for _, rule := range data.Groups[0].Rules {
		firing := rule.State == "firing"
		err = errors.Join(err, rig.Want(rule.Health == "ok" && firing == (rule.Name == "WeirDeadLetters"), "rule %+v", rule))
	}
	return err
}
