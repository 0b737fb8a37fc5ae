package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/replication"
)

// Source is a source's definition and how far it has got.
type Source struct {
	ID   int32
	Name string
	// Connection names one of the configuration's if Configured, or else a stored one.
	Connection  string
	Configured  bool
	Publication string
	Slot        string
	// AllTables and Schemas say which new tables are adopted.
	AllTables bool
	Schemas   []string
	// SystemID and Timeline say whose history Checkpoint is a position in.
	SystemID string
	Timeline uint32
	Dropping bool
	// Failure says why the source has stopped for good.
	Failure string

	// Origin is the name of the source's replication origin. Attached is false
	// if there is none, as in a database that is a copy of the one that has it.
	Origin   string
	Attached bool
	// Checkpoint is past every applied transaction. It is 0 until the source
	// has been created in full.
	Checkpoint  replication.LSN
	CommittedAt time.Time
	// Report is the last one made, which is out of date if no proxy has the source.
	Report Report
}

// Adopts reports whether the source takes in new tables of an upstream schema.
func (s Source) Adopts(schema string) bool { return s.AllTables || slices.Contains(s.Schemas, schema) }

// Phase is what a source is doing.
type Phase string

// The phases of a source.
const (
	Creating     Phase = "creating"
	Waiting      Phase = "waiting" // for a proxy to run it
	Snapshotting Phase = "snapshotting"
	Streaming    Phase = "streaming"
	Retrying     Phase = "retrying"
	Failed       Phase = "failed"
	Dropping     Phase = "dropping"
)

// Report is what the proxy that runs a source tells the others about it.
type Report struct {
	Phase Phase  `json:"phase"`
	Error string `json:"error,omitempty"`
	// WAL is nil while the upstream cannot be asked.
	WAL *WAL `json:"wal,omitempty"`
	// Copies holds the progress of the tables being copied, by id.
	Copies map[int64]Progress `json:"copies,omitempty"`
}

// WAL says how far behind its upstream a source is.
type WAL struct {
	LagBytes      int64   `json:"lag_bytes"`
	LagSeconds    float64 `json:"lag_seconds"`
	RetainedBytes int64   `json:"retained_bytes"`
}

// Progress counts a copy's rows. Estimate is 0 for a table never analyzed.
type Progress struct {
	Rows     int64 `json:"rows"`
	Estimate int64 `json:"estimate"`
}

// Total adds up the progress of all copies.
func (r Report) Total() (total Progress) {
	for _, p := range r.Copies {
		total.Rows += p.Rows
		total.Estimate += max(p.Estimate, p.Rows)
	}
	return total
}

const originName = "format('pgshunt_%s_%s', (SELECT oid FROM pg_database WHERE datname = current_database()), s.id)"

// Sources returns every source, by name.
func (s Store) Sources(ctx context.Context) ([]Source, error) { return s.sources(ctx, nil) }

// Source returns one source, or pgx.ErrNoRows.
func (s Store) Source(ctx context.Context, id int32) (Source, error) {
	found, err := s.sources(ctx, &id)
	if err != nil {
		return Source{}, err
	} else if len(found) == 0 {
		return Source{}, pgx.ErrNoRows
	}
	return found[0], nil
}

func (s Store) sources(ctx context.Context, id *int32) ([]Source, error) {
	rows, _ := s.Query(ctx, `
		SELECT id, name, connection, configured, publication, slot, all_tables, schemas, system_id, timeline, dropping, failure,
			origin, origin IN (SELECT roname FROM pg_replication_origin),
			(coalesce(lsn, '0/0') - '0/0')::numeric, coalesce(committed_at, 'epoch'), coalesce(report, '{}')
		FROM pgshunt_source.sources s
		CROSS JOIN `+originName+` AS origin
		LEFT JOIN pgshunt_source.checkpoints c ON c.source_id = s.id
		LEFT JOIN pgshunt_source.status r ON r.source_id = s.id
		WHERE $1::integer IS NULL OR id = $1 ORDER BY name`, id)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Source])
}

// AddSource stores a definition, makes its origin and takes its lock, so that
// no proxy takes it for abandoned. It sets the source's ID, Origin and Attached.
func (s Store) AddSource(ctx context.Context, source *Source) error {
	return s.Atomically(ctx, func() error {
		err := s.QueryRow(ctx, `
			INSERT INTO pgshunt_source.sources AS s (name, connection, configured, publication, slot, all_tables, schemas, system_id, timeline)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING id, `+originName,
			source.Name, source.Connection, source.Configured, source.Publication, source.Slot,
			source.AllTables, source.Schemas, source.SystemID, source.Timeline).Scan(&source.ID, &source.Origin)
		if err != nil {
			return err
		}
		if _, err := s.Exec(ctx, "SELECT pg_replication_origin_create($1)", source.Origin); err != nil {
			return err
		}
		source.Attached = true
		return s.Lock(ctx, source.ID)
	})
}

// DeleteSource removes a source's rows and its origin, which must not be in use.
func (s Store) DeleteSource(ctx context.Context, source Source) error {
	_, err := s.Exec(ctx, `WITH deleted AS (DELETE FROM pgshunt_source.sources WHERE id = $1)
		SELECT pg_replication_origin_drop(roname) FROM pg_replication_origin WHERE roname = $2`, source.ID, source.Origin)
	return err
}

// MarkDropping tells the proxy that runs a source to let go of it.
func (s Store) MarkDropping(ctx context.Context, id int32) error {
	_, err := s.Exec(ctx, "UPDATE pgshunt_source.sources SET dropping = true WHERE id = $1", id)
	return err
}

// Fail stops a source for good.
func (s Store) Fail(ctx context.Context, id int32, reason string) error {
	_, err := s.Exec(ctx, "UPDATE pgshunt_source.sources SET failure = $2 WHERE id = $1", id, reason)
	return err
}

// SetTimeline records that the upstream has moved to another timeline.
func (s Store) SetTimeline(ctx context.Context, id int32, timeline uint32) error {
	_, err := s.Exec(ctx, "UPDATE pgshunt_source.sources SET timeline = $2 WHERE id = $1 AND timeline <> $2", id, timeline)
	return err
}

// Flush makes every earlier commit on the server as durable as this connection's
// own, by committing after them.
func (s Store) Flush(ctx context.Context, id int32) error {
	_, err := s.Exec(ctx, "UPDATE pgshunt_source.sources SET failure = failure WHERE id = $1", id)
	return err
}

// PutReport replaces a source's report, if it differs.
func (s Store) PutReport(ctx context.Context, id int32, report Report) error {
	_, err := s.Exec(ctx, `INSERT INTO pgshunt_source.status SELECT $1, $2
		WHERE NOT EXISTS (SELECT FROM pgshunt_source.status WHERE source_id = $1 AND report = $2)
		ON CONFLICT (source_id) DO UPDATE SET report = $2`, id, report)
	return err
}

// UseOrigin marks all that the connection writes as the source's. A server lets
// only one session use an origin, which keeps out a second writer even when a
// proxy has lost the source's lock without knowing it.
func (s Store) UseOrigin(ctx context.Context, id int32) error {
	_, err := s.Exec(ctx, "SELECT pgshunt_source.use_origin($1)", id)
	return err
}

// Commit stores a checkpoint in the open transaction, and commits that. The
// connection must be using the source's origin.
func (s Store) Commit(ctx context.Context, id int32, lsn replication.LSN, at time.Time) error {
	_, err := s.Exec(ctx, fmt.Sprintf("SELECT pgshunt_source.checkpoint(%d, '%s', '%s'); COMMIT", id, lsn, at.UTC().Format(time.RFC3339Nano)))
	return err
}
