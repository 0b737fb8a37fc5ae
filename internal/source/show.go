package source

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/pgshunt/pgshunt/internal/source/command"
	"github.com/pgshunt/pgshunt/internal/source/store"
)

var (
	sourceColumns = []string{
		"name", "connection", "publication", "state", "tables", "stopped", "snapshot",
		"lag_bytes", "lag_seconds", "retained_wal_bytes", "slot", "origin", "error",
	}
	subsourceColumns = []string{"schema", "name", "upstream_schema", "upstream_name", "state", "snapshot", "reason"}
)

// row makes a result row, in which an empty value is NULL.
func row(values ...string) [][]byte {
	cells := make([][]byte, len(values))
	for i, value := range values {
		if value != "" {
			cells[i] = []byte(value)
		}
	}
	return cells
}

func progress(p store.Progress) string {
	if p.Estimate <= p.Rows {
		return fmt.Sprintf("%d rows", p.Rows)
	}
	return fmt.Sprintf("%d of about %d rows", p.Rows, p.Estimate)
}

// report returns a source's stored report, unless that has been overtaken.
func (x *execution) report(ctx context.Context, source store.Source) (store.Report, error) {
	located, err := store.Locate(ctx, x.admin.Conn)
	claimed := slices.Contains(located, store.Located{Database: x.admin.Config().Database, ID: source.ID, Claimed: true})
	switch {
	case source.Dropping:
		return store.Report{Phase: store.Dropping}, err
	case source.Checkpoint == 0:
		return store.Report{Phase: store.Creating}, err
	case source.Failure != "":
		return store.Report{Phase: store.Failed, Error: source.Failure}, err
	case !source.Attached:
		return store.Report{Phase: store.Waiting, Error: "the source has no replication origin here, so this database is taken for a copy"}, err
	case !claimed || source.Report.Phase == "":
		return store.Report{Phase: store.Waiting}, err
	}
	return source.Report, err
}

func (x *execution) showSources(ctx context.Context) (rows [][][]byte, err error) {
	sources, err := x.sources(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range sources {
		report, err := x.report(ctx, s)
		if err != nil {
			return nil, err
		}
		tables, err := x.admin.Tables(ctx, s.ID)
		if err != nil {
			return nil, err
		}
		var copied, lagBytes, lagSeconds, retained string
		if len(report.Copies) > 0 {
			copied = progress(report.Total())
		}
		if wal := report.WAL; wal != nil {
			lagBytes, lagSeconds, retained = fmt.Sprint(wal.LagBytes), fmt.Sprintf("%.3f", wal.LagSeconds), fmt.Sprint(wal.RetainedBytes)
		}
		states := countStates(tables)
		rows = append(rows, row(s.Name, s.Connection, s.Publication, string(report.Phase),
			strconv.Itoa(len(tables)-states[store.Dropped]), strconv.Itoa(states[store.Stopped]),
			copied, lagBytes, lagSeconds, retained, s.Slot, s.Origin, report.Error))
	}
	return rows, nil
}

func (x *execution) showSubsources(ctx context.Context, c command.ShowSubsources) (rows [][][]byte, err error) {
	source, err := x.findSource(ctx, c.Source)
	if err != nil {
		return nil, err
	}
	report, err := x.report(ctx, source)
	if err != nil {
		return nil, err
	}
	tables, err := x.admin.Tables(ctx, source.ID)
	for _, t := range tables {
		if t.State == store.Dropped {
			continue
		}
		var copied string
		if p, ok := report.Copies[t.ID]; ok && t.State != store.Live {
			copied = progress(p)
		}
		rows = append(rows, row(t.Name.Schema, t.Name.Table, t.Upstream.Schema, t.Upstream.Table, string(t.State), copied, t.Reason))
	}
	return rows, err
}
