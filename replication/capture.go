package replication

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	_ "embed"
	"encoding/json"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
)

//go:embed capture.sql
var installCaptureSQL string

// Objects are named one by one, since CASCADE could take a user's with them.
const removeCaptureSQL = `
	DROP EVENT TRIGGER IF EXISTS pgshunt_capture_end, pgshunt_capture_drop, pgshunt_capture_rewrite;
	DROP FUNCTION IF EXISTS pgshunt_capture.capture, pgshunt_capture.describe, pgshunt_capture.emit,
		pgshunt_capture.utf8, pgshunt_capture.signing_key, pgshunt_capture.has_key;
	DROP MATERIALIZED VIEW IF EXISTS pgshunt_capture.secret;
	DROP SCHEMA IF EXISTS pgshunt_capture`

// capturePrefix marks the trigger's messages: a signature, then JSON.
const capturePrefix = "pgshunt.schema.v1"

// InstallCapture installs the event trigger that makes [Handler.SchemaChange]
// work, in conn's database. It needs a superuser, may be run again, and takes
// effect in running subscriptions.
func InstallCapture(ctx context.Context, conn *pgconn.PgConn) error {
	return runAsSuperuser(ctx, conn, installCaptureSQL)
}

// RemoveCapture removes everything that [InstallCapture] made. A subscriber that
// starts afterwards cannot verify, and skips, the schema changes still in its slot.
func RemoveCapture(ctx context.Context, conn *pgconn.PgConn) error {
	return runAsSuperuser(ctx, conn, removeCaptureSQL)
}

// runAsSuperuser relies on the statements of one Query being one transaction.
func runAsSuperuser(ctx context.Context, conn *pgconn.PgConn, script string) error {
	_, err := query(ctx, conn, "SET LOCAL search_path = pg_catalog, pg_temp;"+script)
	if sqlState(err) == stateInsufficientPrivilege {
		return causedBy(ErrPrivilege, err, "only a superuser can manage event triggers")
	}
	return err
}

// CaptureInstalled reports whether the trigger is installed and enabled.
func CaptureInstalled(ctx context.Context, conn *pgconn.PgConn) (bool, error) {
	row, err := queryRow(ctx, conn, 1, `
		SELECT count(*) = 3 FROM pg_catalog.pg_event_trigger
		WHERE evtname IN ('pgshunt_capture_end', 'pgshunt_capture_drop', 'pgshunt_capture_rewrite') AND evtenabled = 'A'`)
	return err == nil && row[0] == "t", err
}

// captureRecord is the JSON in one of the trigger's messages.
type captureRecord struct {
	SchemaChange
	XID          uint32   `json:"xid"`
	Publications []string `json:"publications"`
}

// keyring holds every signing key seen, since a slot may still hold messages from
// before the trigger was reinstalled.
type keyring struct {
	keys []string
	// asOf is a position before which no commit can have used a newer key.
	asOf LSN
}

func (k *keyring) refresh(ctx context.Context, conn *Conn) error {
	now, err := conn.IdentifySystem(ctx)
	if err != nil {
		return err
	}
	// Only a superuser can have made the triggers, but anyone might own a function of this name.
	installed, err := CaptureInstalled(ctx, conn.pg)
	if err != nil {
		return err
	}
	if installed {
		row, err := queryRow(ctx, conn.pg, 1, "SELECT pgshunt_capture.signing_key()")
		if err != nil {
			return err
		}
		if row[0] != "" && !slices.Contains(k.keys, row[0]) {
			k.keys = append(k.keys, row[0])
		}
	}
	k.asOf = now.LSN
	return nil
}

// open returns the record in content if the trigger wrote it in transaction xid.
func (k *keyring) open(content []byte, xid uint32) *captureRecord {
	if len(content) < sha256.Size {
		return nil
	}
	signature, payload := content[:sha256.Size], content[sha256.Size:]
	for _, key := range k.keys {
		inner := sha256.Sum256(append([]byte(key), payload...))
		outer := sha256.Sum256(append([]byte(key), inner[:]...))
		var record captureRecord
		if subtle.ConstantTimeCompare(signature, outer[:]) == 1 && json.Unmarshal(payload, &record) == nil && record.XID == xid {
			return &record
		}
	}
	return nil
}
