package proxytest

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

// Show runs a command on the console, and returns its rows by column name.
func Show(tb testing.TB, console *pgx.Conn, command string) (rows []map[string]string) {
	tb.Helper()
	results, err := console.PgConn().Exec(tb.Context(), command).ReadAll()
	if err != nil {
		tb.Fatalf("%s: %v", command, err)
	}
	for _, values := range results[0].Rows {
		row := make(map[string]string)
		for i, field := range results[0].FieldDescriptions {
			row[field.Name] = string(values[i])
		}
		rows = append(rows, row)
	}
	return rows
}

// Get fetches a path from the address of admin.listen.
func Get(tb testing.TB, addr, path string) (status int, body string) {
	tb.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: pgtest.Patience}
	response, err := client.Get("http://" + addr + path)
	if err != nil {
		tb.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		tb.Fatal(err)
	}
	return response.StatusCode, string(text)
}

// Metrics is a scrape, by series: a name and any labels, as they are written.
type Metrics map[string]float64

// Scrape reads the metrics at the address of admin.listen.
func Scrape(tb testing.TB, addr string) Metrics {
	tb.Helper()
	status, body := Get(tb, addr, "/metrics")
	if status != http.StatusOK {
		tb.Fatalf("status %d: %s", status, body)
	}
	metrics := make(Metrics)
	for line := range strings.Lines(body) {
		if i := strings.LastIndexByte(line, ' '); line[0] != '#' {
			metrics[line[:i]], _ = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		}
	}
	return metrics
}

// Sum adds up the series of a name whose labels include the given text.
func (m Metrics) Sum(name, labels string) (sum float64) {
	for series, value := range m {
		if own, rest, _ := strings.Cut(series, "{"); own == name && strings.Contains(rest, labels) {
			sum += value
		}
	}
	return sum
}
