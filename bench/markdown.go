package bench

import (
	"fmt"
	"slices"
	"strings"
)

// Markdown returns the report as tables: the goals, the timed rows and the
// memory rows, followed by versions and hardware.
func (r *Report) Markdown() string {
	goals := table{{"Workload", "Measure", "pgshunt", "Target", "Met"}}
	timed := table{slices.Concat([]string{"Row", "Contender", "Tuning", "Ratio"}, headings(timedMetrics))}
	memory := table{slices.Concat([]string{"Workload", "Contender"}, headings(memoryMetrics))}
	var notes strings.Builder
	for _, row := range r.Rows {
		goals = append(goals, row.goalLines()...)
		for _, result := range row.Results {
			switch {
			case result.Skipped != "":
				fmt.Fprintf(&notes, "- %s was left out of `%s`: %s.\n", result.Contender, row.Name, result.Skipped)
			case result.Failed != "":
				fmt.Fprintf(&notes, "- %s **failed** on `%s`: %s.\n", result.Contender, row.Name, result.Failed)
			case row.Seconds == 0:
				memory = append(memory, append([]string{row.Title, result.Contender}, result.cells(memoryMetrics)...))
			default:
				ratio, _ := result.ratio(row.baseline(), Throughput)
				lead := []string{"`" + row.Name + "`", result.Contender, result.Tuning.String(), formatRatio(ratio)}
				timed = append(timed, append(lead, result.cells(timedMetrics)...))
			}
		}
	}
	sections := []string{goals.String(), timed.String(), memory.String(), notes.String(), strings.Join(r.conditions(), "\n") + "\n"}
	return strings.Join(slices.DeleteFunc(sections, func(s string) bool { return s == "" }), "\n")
}

// table is a heading and the lines under it.
type table [][]string

// String leaves out a first cell that repeats the one above it.
func (t table) String() string {
	if len(t) == 1 {
		return ""
	}
	var out strings.Builder
	for i, cells := range t {
		first := cells[0]
		if i > 0 && first == t[i-1][0] {
			first = ""
		}
		fmt.Fprintf(&out, "| %s | %s |\n", first, strings.Join(cells[1:], " | "))
		if i == 0 {
			fmt.Fprintln(&out, "|"+strings.Repeat("---|", len(cells)))
		}
	}
	return out.String()
}

func headings(metrics []Metric) []string {
	var cells []string
	for _, m := range metrics {
		label := m.label()
		if m != P50 && m != P99 {
			label = strings.ToUpper(label[:1]) + label[1:]
		}
		cells = append(cells, label)
	}
	return cells
}

// cells returns the medians, with the range for those that goals are set on most.
func (r *Result) cells(metrics []Metric) []string {
	cells := make([]string, len(metrics))
	for i, m := range metrics {
		if median, measured := r.median(m); measured {
			cells[i] = m.format(median)
		}
		if values := r.values(m); len(values) > 1 && (m == Throughput || m == P99 || m == CPU) {
			cells[i] += fmt.Sprintf(" (%s–%s)", formatNumber(values[0]), formatNumber(values[len(values)-1]))
		}
	}
	return cells
}

func formatRatio(ratio float64) string { return fmt.Sprintf("%.2fx", ratio) }

// goalLines returns the workload, measure, figure, target and verdict of each
// goal that was measured.
func (row Row) goalLines() table {
	var lines table
	for _, g := range row.Goals {
		score, measured := row.score(g)
		if !measured {
			continue
		}
		measure, format := g.Metric.label(), g.Metric.format
		if g.Against != "" {
			measure, format = measure+" against "+g.Against, formatRatio
		}
		bound, met := "≤ ", "**no**"
		if g.AtLeast {
			bound = "≥ "
		}
		if g.metBy(score) {
			met = "yes"
		}
		lines = append(lines, []string{row.Title, measure, format(score), bound + format(g.Limit), met})
	}
	return lines
}

// verdict is a row's goals in one line.
func (row Row) verdict() string {
	var parts []string
	for _, line := range row.goalLines() {
		parts = append(parts, fmt.Sprintf("%s %s (target %s)", line[1], line[2], line[3]))
	}
	if parts == nil {
		return "no target was measured"
	}
	return strings.Join(parts, "; ")
}

// conditions returns sentences on the runs, the versions and the hardware.
func (r *Report) conditions() []string {
	env := r.Environment
	versions, runs := []string{env.Server, env.Pgbench}, []string(nil)
	add := func(list *[]string, item string) {
		if !slices.Contains(*list, item) {
			*list = append(*list, item)
		}
	}
	for _, row := range r.Rows {
		for _, result := range row.Results {
			if result.ran() && result.Version != "" {
				add(&versions, result.Version)
			}
			if result.ran() && row.Seconds > 0 {
				add(&runs, fmt.Sprintf("%d × %g s", len(result.Runs), row.Seconds))
			}
		}
	}
	sharers := "Client and proxy"
	if env.OwnServer {
		sharers = "Client, proxy and server"
	}
	sentences := []string{
		fmt.Sprintf("%s shared %d cores of %s, with %.0f GiB; %s; %s.", sharers, env.Cores, env.CPU, env.MemoryGiB, env.System, env.Date),
		strings.Join(versions, "; ") + ".",
	}
	if runs == nil {
		return sentences
	}
	method := fmt.Sprintf("Medians, with the lowest and highest, of alternating runs (%s) at scale %d.", strings.Join(runs, ", or "), env.Scale)
	return append([]string{method}, sentences...)
}
