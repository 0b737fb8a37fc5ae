package bench_test

import (
	"slices"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/pgshunt/pgshunt/codec/pgoutput"
)

// BenchmarkPgoutputDecode's item is an XLogData holding an Insert, with every value visited.
func BenchmarkPgoutputDecode(b *testing.B) {
	for _, shape := range []struct {
		name           string
		columns, width int
	}{{"1x4B", 1, 4}, {"4x16B", 4, 16}, {"20x16B", 20, 16}, {"4x250B", 4, 250}} {
		b.Run(shape.name, func(b *testing.B) {
			values := slices.Repeat([]pgoutput.Value{{Kind: pgoutput.Text, Data: make([]byte, shape.width)}}, shape.columns)
			insert := pgoutput.AppendInsert(nil, pgoutput.Insert{RelationOID: 1, New: pgoutput.NewTuple(nil, values...)})
			message := pgoutput.AppendXLogData(nil, pgoutput.XLogData{Data: insert})
			// A batch spans several collections, so that the median includes their cost.
			const batch = 50_000
			repeat := func(decode func([]byte) (int, error)) func() (int, error) {
				return func() (sum int, _ error) {
					for range batch {
						n, err := decode(message)
						if err != nil {
							return 0, err
						}
						sum += n
					}
					return sum, nil
				}
			}
			race(b, batch, racer{"pgoutput", repeat(sumInsert)}, racer{"pglogrepl", repeat(sumInsertWithPglogrepl)})
			b.ReportMetric(testing.AllocsPerRun(100, func() { _, _ = sumInsert(message) }), "allocs/pgoutput")
			b.ReportMetric(testing.AllocsPerRun(100, func() { _, _ = sumInsertWithPglogrepl(message) }), "allocs/pglogrepl")
		})
	}
}

func sumInsert(message []byte) (sum int, _ error) {
	wal, err := pgoutput.DecodeXLogData(message)
	if err != nil {
		return 0, err
	}
	insert, err := pgoutput.DecodeInsert(wal.Data, false)
	for _, v := range insert.New.All() {
		sum += len(v.Data)
	}
	return sum, err
}

func sumInsertWithPglogrepl(message []byte) (sum int, _ error) {
	wal, err := pglogrepl.ParseXLogData(message[1:])
	if err != nil {
		return 0, err
	}
	m, err := pglogrepl.Parse(wal.WALData)
	if insert, ok := m.(*pglogrepl.InsertMessage); ok {
		for _, v := range insert.Tuple.Columns {
			sum += len(v.Data)
		}
	}
	return sum, err
}
