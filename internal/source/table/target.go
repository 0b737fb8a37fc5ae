package table

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgshunt/pgshunt/router"
)

// Guard names the trigger that refuses clients' writes to a copy. Privileges
// could not: whoever may index a table may also write to it.
const Guard = "pgshunt_read_only"

// AddGuard returns the statements that give a table its guard. The WHEN only spares
// the owner a call, which costs more than a statement that changes one row.
func AddGuard(name Name, owner string) []string {
	return []string{
		fmt.Sprintf(`CREATE TRIGGER %s BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s
			FOR EACH STATEMENT WHEN (session_user <> %s) EXECUTE FUNCTION pgshunt_source.refuse_write()`, Guard, name, router.QuoteLiteral(owner)),
		fmt.Sprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", name, Guard),
	}
}

// Create makes an empty, guarded copy.
func Create(ctx context.Context, target *pgx.Conn, name Name, shape Shape) error {
	return Exec(ctx, target, append([]string{"CREATE TABLE " + name.String() + " " + shape.Definition(), shape.AddKey(name)}, AddGuard(name, target.Config().User)...)...)
}

// Drop drops copies together. It spares any table that has taken the name of one.
func Drop(ctx context.Context, target *pgx.Conn, names []Name, cascade bool) error {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = name.String()
	}
	var list *string
	err := target.QueryRow(ctx, `SELECT string_agg(DISTINCT tgrelid::regclass::text, ', ')
		FROM unnest($1::text[]) AS name JOIN pg_trigger ON tgrelid = to_regclass(name) AND tgname = $2`, quoted, Guard).Scan(&list)
	if err != nil || list == nil {
		return err
	}
	if cascade {
		*list += " CASCADE"
	}
	return Exec(ctx, target, "DROP TABLE "+*list)
}

// Exec runs statements in order. It uses the extended protocol, in which the
// types and expressions that an upstream supplied cannot add a statement.
func Exec(ctx context.Context, conn *pgx.Conn, statements ...string) error {
	for _, sql := range statements {
		if _, err := conn.PgConn().ExecParams(ctx, sql, nil, nil, nil, nil).Close(); err != nil {
			return err
		}
	}
	return nil
}
