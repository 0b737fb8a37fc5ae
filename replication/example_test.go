package replication_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/replication"
)

type orders struct {
	replication.NopHandler
	done func()
}

func (orders) Insert(_ context.Context, c *replication.Change) error {
	row, err := c.New.Map()
	fmt.Println(c.Op, c.Table, row)
	return err
}

// Commit ends the example after one transaction.
func (o orders) Commit(context.Context, *replication.Transaction) error {
	o.done()
	return nil
}

func Example() {
	url, stop := exampleDatabase(`
		CREATE TABLE orders (id int PRIMARY KEY, item text);
		INSERT INTO orders VALUES (1, 'tea');
		CREATE PUBLICATION shop FOR TABLE orders`)
	defer stop()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	opts := replication.Options{Publication: "shop", Slot: "example", Snapshot: true}
	if err := replication.Subscribe(ctx, url, opts, orders{done: cancel}); !errors.Is(err, context.Canceled) {
		fmt.Println(err)
	}
	// Output: insert public.orders map[id:1 item:tea]
}

func exampleDatabase(setup string) (url string, stop func()) {
	ctx := context.Background()
	s, err := pgtest.Start(ctx, pgtest.Options{Logical: true})
	if err == nil {
		err = s.Exec(ctx, "postgres", setup)
	}
	if err != nil {
		log.Fatal(err)
	}
	return s.URL("postgres"), func() { s.Close() }
}
