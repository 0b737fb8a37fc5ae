package replication_test

import (
	"fmt"
	"testing"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/proxytest"
)

func TestThroughTheProxy(t *testing.T) {
	for _, mode := range []string{"session", "transaction"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := pgtest.New(t, pgtest.Options{Logical: true})
			u := newUpstreamOn(t, s, "postgres", oneTable+"; INSERT INTO t VALUES (1)")
			u.url = proxytest.Start(t, fmt.Sprintf("servers: {main: {url: '%s'}}\npool: {mode: %s}", s.URL(""), mode)).URL(u.db)
			u.opts.Snapshot = true
			r := &recorder{after: stopAt("insert t (id=2 n=3)")}
			wait := u.background(u.subscriber(), r)
			u.awaitStreaming()

			if err := s.Restart(t.Context()); err != nil {
				t.Fatal(err)
			}
			u.conn = pgtest.Connect(t, u.url)
			u.installCapture()
			u.exec("ALTER TABLE t ADD n int; INSERT INTO t VALUES (2, 3)")
			expectError(t, wait(), errCaughtUp, "")
			expectLines(t, r.changes(), "insert t (id=1)", "ALTER TABLE public.t (1:id integer, 2:n integer)", "insert t (id=2 n=3)")
		})
	}
}
