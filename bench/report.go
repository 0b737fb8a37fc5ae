package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Report is everything that was measured. It is the form of results.json.
type Report struct {
	Environment Environment `json:"environment"`
	Rows        []Row       `json:"rows"`
	// Tunings holds the trials' outcomes, by "row/contender".
	Tunings map[string]Tuning `json:"tunings"`
}

// Environment says where a report was measured.
type Environment struct {
	Date      string  `json:"date"`
	System    string  `json:"system"`
	CPU       string  `json:"cpu"`
	Cores     int     `json:"cores"`
	MemoryGiB float64 `json:"memory_gib"`
	Server    string  `json:"server"`
	// OwnServer is set if the harness started the server, on the same machine.
	OwnServer bool   `json:"own_server"`
	Pgbench   string `json:"pgbench"`
	Scale     int    `json:"scale"`
}

// Row is the results of one workload.
type Row struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	// Seconds is the length of each run, or 0 on a row that measures memory.
	Seconds float64 `json:"seconds,omitempty"`
	// Goals are what pgshunt aims for.
	Goals   []Goal    `json:"goals"`
	Results []*Result `json:"results"`
}

// Result is one contender's runs on a row, or the reason there are none.
type Result struct {
	Contender string `json:"contender"`
	Version   string `json:"version,omitempty"`
	Tuning    Tuning `json:"tuning"`
	Runs      []Run  `json:"runs,omitempty"`
	Skipped   string `json:"skipped,omitempty"`
	Failed    string `json:"failed,omitempty"`
}

// Goal is a limit on a median, or on its ratio to another contender's.
type Goal struct {
	Metric Metric `json:"metric"`
	// Against is the other contender, or "" for a limit in the metric's own unit.
	Against string  `json:"against,omitempty"`
	Limit   float64 `json:"limit"`
	// AtLeast makes the limit a floor instead of a ceiling.
	AtLeast bool `json:"at_least,omitempty"`
}

func describeEnvironment(ctx context.Context, opts Options, s *server) Environment {
	cpu, memory := hardware()
	var kernel unix.Utsname
	_ = unix.Uname(&kernel) // A report can do without the release.
	return Environment{
		Date:      time.Now().Format(time.DateOnly),
		System:    fmt.Sprintf("%s/%s %s", runtime.GOOS, runtime.GOARCH, unix.ByteSliceToString(kernel.Release[:])),
		CPU:       cmp.Or(cpu, "an unknown processor"),
		Cores:     runtime.NumCPU(),
		MemoryGiB: float64(memory>>20) / 1024,
		Server:    "PostgreSQL " + s.version,
		OwnServer: s.own != nil,
		Pgbench:   versionOf(ctx, s.pgbench, "--version"),
		Scale:     opts.Scale,
	}
}

// LoadReport reads the report that Save wrote in a directory.
func LoadReport(dir string) (*Report, error) {
	path := filepath.Join(dir, "results.json")
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	report := &Report{Tunings: map[string]Tuning{}}
	if err := json.Unmarshal(content, report); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return report, nil
}

// Save writes results.json, results.md and results.svg in a directory.
func (r *Report) Save(dir string) error {
	content, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "results.json"), append(content, '\n'), 0o644),
		os.WriteFile(filepath.Join(dir, "results.md"), []byte(r.Markdown()), 0o644),
		os.WriteFile(filepath.Join(dir, "results.svg"), []byte(r.SVG()), 0o644),
	)
}

// Select returns a report of only the rows that patterns match, as in Options.Rows.
func (r *Report) Select(patterns []string) (*Report, error) {
	chosen, err := selectWorkloads(patterns)
	if err != nil {
		return nil, err
	}
	subset := *r
	subset.Rows = slices.DeleteFunc(slices.Clone(r.Rows), func(row Row) bool { return row.indexIn(chosen) < 0 })
	return &subset, nil
}

// Failed reports whether any contender failed on any row.
func (r *Report) Failed() bool {
	return slices.ContainsFunc(r.Rows, func(row Row) bool {
		return slices.ContainsFunc(row.Results, func(result *Result) bool { return result.Failed != "" })
	})
}

// put adds a row in its place in the table, replacing any earlier results.
func (r *Report) put(row Row) {
	r.Rows = append(slices.DeleteFunc(r.Rows, func(old Row) bool { return old.Name == row.Name }), row)
	all := workloads()
	slices.SortFunc(r.Rows, func(a, b Row) int { return a.indexIn(all) - b.indexIn(all) })
}

func (row Row) indexIn(table []workload) int {
	return slices.IndexFunc(table, func(w workload) bool { return w.name == row.Name })
}

// result returns a contender's result, which is empty if it did not take part.
func (row Row) result(contender string) *Result {
	for _, result := range row.Results {
		if result.Contender == contender {
			return result
		}
	}
	return &Result{}
}

// subject returns the result that the goals are about.
func (row Row) subject() *Result {
	if withRules := row.result(withRulesName); withRules.Contender != "" {
		return withRules
	}
	return row.result(pgshuntName)
}

// baseline returns the result that others are shown relative to.
func (row Row) baseline() *Result {
	if bouncer := row.result(pgbouncerName); bouncer.ran() {
		return bouncer
	}
	for _, result := range slices.Backward(row.Results) {
		if result.ran() {
			return result
		}
	}
	return &Result{}
}

// score returns the figure that a goal limits, if it was measured.
func (row Row) score(g Goal) (float64, bool) {
	if g.Against == "" {
		return row.subject().median(g.Metric)
	}
	return row.subject().ratio(row.result(g.Against), g.Metric)
}

func (g Goal) metBy(score float64) bool {
	if g.AtLeast {
		return score >= g.Limit
	}
	return score <= g.Limit
}

func (r *Result) ran() bool { return len(r.Runs) > 0 }

// values returns a metric's value in each run, in order of size.
func (r *Result) values(m Metric) []float64 {
	var values []float64
	for _, run := range r.Runs {
		if value, measured := run[m]; measured {
			values = append(values, value)
		}
	}
	slices.Sort(values)
	return values
}

func (r *Result) median(m Metric) (float64, bool) {
	values := r.values(m)
	if len(values) == 0 {
		return 0, false
	}
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

func (r *Result) ratio(to *Result, m Metric) (float64, bool) {
	mine, measured := r.median(m)
	theirs, _ := to.median(m)
	return mine / theirs, measured && theirs > 0
}
