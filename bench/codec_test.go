package bench_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgshunt/pgshunt/codec"
)

// racer does a benchmark's whole job once, and returns a checksum of what it saw.
type racer struct {
	name string
	run  func() (checksum int, err error)
}

// race runs the racers in turn and reports each one's median time for an item.
// They come in pairs, ours and then its peer, and each pair's ratio is reported too.
func race(b *testing.B, items int, racers ...racer) {
	b.Helper()
	times := make([][]time.Duration, len(racers))
	for b.Loop() {
		var ours int
		for i, r := range racers {
			start := time.Now()
			checksum, err := r.run()
			times[i] = append(times[i], time.Since(start))
			if i%2 == 0 {
				ours = checksum
			}
			if err != nil || checksum != ours || checksum == 0 {
				b.Fatalf("%s: checksum %d, ours %d, error %v", r.name, checksum, ours, err)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, r := range racers {
		b.ReportMetric(quantile(times[i], 0.5)/float64(items), "ns/"+r.name)
		if i%2 == 1 {
			b.ReportMetric(quantile(times[i], 0.5)/quantile(times[i-1], 0.5), "x-"+r.name)
		}
	}
}

// quantile returns nanoseconds.
func quantile(times []time.Duration, q float64) float64 {
	slices.Sort(times)
	return float64(times[int(q*float64(len(times)))])
}

// readInto refills a buffer as pgproto3 does, so that both sides pay for that copy.
func readInto(buffer []byte, from io.Reader, consume func(unread *[]byte) error) error {
	var unread []byte
	for {
		kept := copy(buffer, unread)
		n, err := from.Read(buffer[kept:])
		if err != nil {
			return unlessEOF(err)
		}
		unread = buffer[:kept+n]
		if err := consume(&unread); err != nil {
			return err
		}
	}
}

func unlessEOF(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil
	}
	return err
}

const (
	codecBatch = 2000
	// codecBuffer is the size of pgproto3's own.
	codecBuffer = 8192
)

func BenchmarkCodecRows(b *testing.B) {
	for _, shape := range []struct {
		name           string
		columns, width int
	}{{"1x4B", 1, 4}, {"4x16B", 4, 16}, {"20x16B", 20, 16}, {"4x250B", 4, 250}} {
		b.Run(shape.name, func(b *testing.B) {
			row := slices.Repeat([][]byte{make([]byte, shape.width)}, shape.columns)
			input, buffer := bytes.Repeat(codec.AppendDataRow(nil, row...), codecBatch), make([]byte, codecBuffer)
			race(b, codecBatch,
				racer{"codec", func() (sum int, _ error) {
					err := readInto(buffer, bytes.NewReader(input), func(unread *[]byte) error {
						n, err := sumRows(unread)
						sum += n
						return err
					})
					return sum, err
				}},
				racer{"pgproto3", func() (int, error) { return sumRowsWithPgx(bytes.NewReader(input)) }})
		})
	}
}

func sumRows(unread *[]byte) (sum int, malformed error) {
	framer := codec.NewBackendFramer(codec.MaxBody)
	for m, err := range framer.Messages(unread) {
		if err != nil {
			return 0, err
		}
		if m.Type() == codec.TypeDataRow {
			for value := range codec.DataRowValues(m.Body(), &malformed) {
				sum += len(value)
			}
		}
	}
	return sum, malformed
}

func sumRowsWithPgx(from io.Reader) (sum int, _ error) {
	for frontend := pgproto3.NewFrontend(from, nil); ; {
		m, err := frontend.Receive()
		if err != nil {
			return sum, unlessEOF(err)
		}
		if row, ok := m.(*pgproto3.DataRow); ok {
			for _, value := range row.Values {
				sum += len(value)
			}
		}
	}
}

// BenchmarkCodecExtended's item is a Parse, Bind, Execute and Sync.
func BenchmarkCodecExtended(b *testing.B) {
	batch := codec.AppendParse(nil, "", "SELECT abalance FROM pgbench_accounts WHERE aid = $1", []uint32{23})
	batch = codec.AppendBind(batch, "", "", nil, [][]byte{[]byte("123456")}, []codec.Format{codec.FormatText})
	input, buffer := bytes.Repeat(codec.AppendSync(codec.AppendExecute(batch, "", 1)), codecBatch), make([]byte, codecBuffer)
	race(b, codecBatch,
		racer{"codec", func() (sum int, _ error) {
			err := readInto(buffer, bytes.NewReader(input), func(unread *[]byte) error {
				n, err := sumRequests(unread)
				sum += n
				return err
			})
			return sum, err
		}},
		racer{"pgproto3", func() (int, error) { return sumRequestsWithPgx(bytes.NewReader(input)) }})
}

func sumRequests(unread *[]byte) (sum int, _ error) {
	framer := codec.NewFrontendFramer(codec.MaxBody)
	for m, err := range framer.Messages(unread) {
		if err != nil {
			return 0, err
		}
		switch m.Type() {
		case codec.TypeParse:
			var parse codec.Parse
			parse, err = codec.DecodeParse(m.Body())
			sum += len(parse.Query)
		case codec.TypeBind:
			var bind codec.Bind
			bind, err = codec.DecodeBind(m.Body())
			for _, value := range bind.Params.All() {
				sum += len(value)
			}
		case codec.TypeExecute:
			var execute codec.Execute
			execute, err = codec.DecodeExecute(m.Body())
			sum += int(execute.MaxRows)
		case codec.TypeSync:
			sum++
		}
		if err != nil {
			return 0, err
		}
	}
	return sum, nil
}

func sumRequestsWithPgx(from io.Reader) (sum int, _ error) {
	for backend := pgproto3.NewBackend(from, nil); ; {
		message, err := backend.Receive()
		switch m := message.(type) {
		case nil:
			return sum, unlessEOF(err)
		case *pgproto3.Parse:
			sum += len(m.Query)
		case *pgproto3.Bind:
			for _, value := range m.Parameters {
				sum += len(value)
			}
		case *pgproto3.Execute:
			sum += int(m.MaxRows)
		case *pgproto3.Sync:
			sum++
		}
	}
}
