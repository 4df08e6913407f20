package metrics

import "github.com/prometheus/client_golang/prometheus"

// family is a metric whose values are read from elsewhere at each scrape.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// samples is one scrape's values, as a collector that declares nothing in advance.
type samples []prometheus.Metric

func (s *samples) add(f family, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(f.desc, err) // logged when gathered; the others are served
	}
	*s = append(*s, metric)
}

func (s *samples) count(f family, n int64, labels ...string) { s.add(f, float64(n), labels...) }

func (samples) Describe(chan<- *prometheus.Desc) {}

func (s samples) Collect(to chan<- prometheus.Metric) {
	for _, metric := range s {
		to <- metric
	}
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
