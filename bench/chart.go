package bench

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's measurements, in pixels.
const (
	chartWidth  = 960
	margin      = 20
	nameWidth   = 100 // for contenders' names
	panelWidth  = 410
	figureWidth = 125 // kept free at a panel's right, for the figures
	barHeight   = 12
	barPitch    = 16
	lineHeight  = 16
	// charsPerLine is how much small print fits across the chart.
	charsPerLine = 150
)

const chartStyle = `text{font:12px system-ui,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2328}` +
	`.heading{font-size:14px;font-weight:600}.row{font-weight:600}.small{font-size:11px;fill:#59636e}` +
	`.range{stroke:#1f2328;fill:none}.par{stroke:#59636e;stroke-dasharray:2 2}`

var chartPanels = []struct {
	metric  Metric
	heading string
}{
	{Throughput, "Throughput (higher is better)"},
	{CPU, "Proxy CPU per request (lower is better)"},
}

func colour(contender string) string {
	switch contender {
	case pgshuntName:
		return "#0969da"
	case withRulesName:
		return "#54aeff"
	case pgbouncerName:
		return "#e8a33d"
	case haproxyName, directName:
		return "#afb8c1"
	}
	return "#8f7ee7"
}

// chart is an SVG drawing that grows downwards.
type chart struct {
	body strings.Builder
	y    int
	// unit is the width of the baseline's bar in each panel.
	unit map[Metric]float64
}

// SVG returns a bar chart of the timed rows. Each row is drawn relative to its
// baseline, which is PgBouncer where that ran.
func (r *Report) SVG() string {
	rows := slices.DeleteFunc(slices.Clone(r.Rows), func(row Row) bool { return row.Seconds == 0 })
	c := &chart{y: margin + 10, unit: map[Metric]float64{}}
	for i, panel := range chartPanels {
		c.unit[panel.metric] = (panelWidth - figureWidth) / longestBar(rows, panel.metric)
		c.text(panelLeft(i), "heading", panel.heading)
	}
	for _, row := range rows {
		c.drawRow(row)
	}
	c.y += lineHeight
	for _, sentence := range r.conditions() {
		c.smallPrint(sentence)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Throughput and proxy CPU of each contender</title>
<style>%s</style>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, chartWidth, c.y+margin, chartStyle, &c.body)
}

func panelLeft(i int) float64 { return float64(margin + nameWidth + i*panelWidth) }

// longestBar returns the largest value of any run, as a multiple of its baseline.
func longestBar(rows []Row, m Metric) float64 {
	longest := 1.0
	for _, row := range rows {
		for _, result := range row.Results {
			for _, value := range result.values(m) {
				longest = max(longest, value/row.par(m))
			}
		}
	}
	return longest
}

// par returns the value that a row's bars are relative to. A direct connection
// has no proxy CPU, so if it is the baseline another result stands in.
func (row Row) par(m Metric) float64 {
	for _, result := range append([]*Result{row.baseline()}, row.Results...) {
		if median, _ := result.median(m); median > 0 {
			return median
		}
	}
	return 1
}

func (c *chart) drawRow(row Row) {
	c.y += lineHeight + 10
	c.text(margin, "row", row.Title)
	top := c.y + barPitch - barHeight
	for _, result := range row.Results {
		c.y += barPitch
		c.text(margin, "", result.Contender)
		switch {
		case result.Skipped != "":
			c.text(panelLeft(0), "small", "left out: "+result.Skipped)
		case result.Failed != "":
			c.text(panelLeft(0), "small", "failed")
		}
		for i, panel := range chartPanels {
			c.drawBar(panelLeft(i), result, panel.metric, row.par(panel.metric))
		}
	}
	for i, panel := range chartPanels {
		if _, drawn := row.baseline().median(panel.metric); drawn {
			fmt.Fprintf(&c.body, `<path class="par" d="M%.1f %dV%d"/>`+"\n", panelLeft(i)+c.unit[panel.metric], top, c.y+4)
		}
	}
}

// drawBar draws a median, a whisker from the lowest run to the highest, and the figures.
func (c *chart) drawBar(left float64, result *Result, m Metric, par float64) {
	median, measured := result.median(m)
	if !measured {
		return
	}
	values, scale := result.values(m), c.unit[m]/par
	low, high := left+values[0]*scale, left+values[len(values)-1]*scale
	top := c.y - barHeight + 2
	fmt.Fprintf(&c.body, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", left, top, median*scale, barHeight, colour(result.Contender))
	if len(values) > 1 {
		fmt.Fprintf(&c.body, `<path class="range" d="M%.1f %dv6m0-3H%.1fm0-3v6"/>`+"\n", low, top+3, high)
	}
	c.text(max(high, left+c.unit[m])+6, "", formatRatio(median/par)+" · "+m.format(median))
}

func (c *chart) text(x float64, class, content string) {
	fmt.Fprintf(&c.body, `<text x="%.1f" y="%d" class="%s">%s</text>`+"\n", x, c.y, class, html.EscapeString(content))
}

// smallPrint wraps a sentence, which SVG does not do by itself.
func (c *chart) smallPrint(sentence string) {
	for words := strings.Fields(sentence); len(words) > 0; {
		n := 1
		for n < len(words) && len(strings.Join(words[:n+1], " ")) <= charsPerLine {
			n++
		}
		c.y += lineHeight
		c.text(margin, "small", strings.Join(words[:n], " "))
		words = words[n:]
	}
}
