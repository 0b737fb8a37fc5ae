package bench

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Metric names a measured quantity, with its unit.
type Metric string

// What is measured. A request is a query, a transaction, a COPY or, on the row
// that reconnects, a login and a query.
const (
	Throughput    Metric = "requests_per_second"
	P50           Metric = "p50_ms"
	P99           Metric = "p99_ms"
	Slowest       Metric = "max_ms"
	CPU           Metric = "proxy_cpu_us_per_request"
	RSS           Metric = "rss_mib"
	AddedRSS      Metric = "added_rss_mib"
	RSSPerClient  Metric = "rss_kib_per_client"
	HeapPerClient Metric = "live_heap_kib_per_client"
)

var (
	timedMetrics  = []Metric{Throughput, P50, P99, Slowest, CPU, RSS}
	memoryMetrics = []Metric{AddedRSS, RSSPerClient, HeapPerClient, RSS}
)

var metricLabels = map[Metric]struct{ name, unit string }{
	Throughput:    {"throughput", "/s"},
	P50:           {"p50", " ms"},
	P99:           {"p99", " ms"},
	Slowest:       {"max", " ms"},
	CPU:           {"proxy CPU", " µs"},
	RSS:           {"RSS", " MiB"},
	AddedRSS:      {"added RSS", " MiB"},
	RSSPerClient:  {"RSS per client", " KiB"},
	HeapPerClient: {"live heap per client", " KiB"},
}

func (m Metric) label() string { return metricLabels[m].name }

func (m Metric) format(value float64) string { return formatNumber(value) + metricLabels[m].unit }

// Run is one measurement. It lacks the metrics that do not apply.
type Run map[Metric]float64

func (r Run) String() string {
	metrics := memoryMetrics
	if _, timed := r[Throughput]; timed {
		metrics = timedMetrics
	}
	var parts []string
	for _, m := range metrics {
		if value, measured := r[m]; measured {
			parts = append(parts, m.label()+" "+m.format(value))
		}
	}
	return strings.Join(parts, ", ")
}

// formatNumber writes a whole number with separators, or a small one to about
// three significant digits.
func formatNumber(value float64) string {
	switch size := math.Abs(value); {
	case size < 1:
		return fmt.Sprintf("%.3f", value)
	case size < 10:
		return fmt.Sprintf("%.2f", value)
	case size < 100:
		return fmt.Sprintf("%.1f", value)
	case value < 0:
		return "-" + formatNumber(size)
	}
	digits := strconv.FormatFloat(value, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
