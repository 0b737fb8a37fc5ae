package pgoutput_test

import (
	"fmt"
	"log"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

func Example() {
	row := pgoutput.NewTuple(nil, pgoutput.Value{Kind: pgoutput.Text, Data: []byte("tea")}, pgoutput.Value{Kind: pgoutput.Null})
	copyData := pgoutput.AppendXLogData(nil, pgoutput.XLogData{
		Data: pgoutput.AppendInsert(nil, pgoutput.Insert{RelationOID: 16384, New: row}),
	})

	wal, err := pgoutput.DecodeXLogData(copyData)
	if err != nil {
		log.Fatal(err)
	}
	if pgoutput.KindOf(wal.Data) == pgoutput.KindInsert {
		insert, err := pgoutput.DecodeInsert(wal.Data, false)
		if err != nil {
			log.Fatal(err)
		}
		for i, v := range insert.New.All() {
			fmt.Printf("relation %d, column %d: %c %q\n", insert.RelationOID, i, v.Kind, v.Data)
		}
	}
	// Output:
	// relation 16384, column 0: t "tea"
	// relation 16384, column 1: n ""
}
