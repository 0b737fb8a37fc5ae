package codec_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
)

// reader is all the I/O that a blocking program needs.
type reader struct {
	from   io.Reader
	unread []byte
}

// next reads until split finds something whole at the front of the unread bytes.
func next[M ~[]byte](r *reader, split func([]byte) (M, error)) (M, error) {
	for {
		m, err := split(r.unread)
		if !errors.Is(err, codec.ErrIncomplete) {
			r.unread = r.unread[len(m):]
			return m, err
		}
		r.unread = slices.Grow(r.unread, 4096)
		n, err := r.from.Read(r.unread[len(r.unread):cap(r.unread)])
		if r.unread = r.unread[:len(r.unread)+n]; n == 0 && err != nil {
			return nil, err
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// A client logs in, sends a query, and takes its row description, rows,
// completion and ready in order. Its peer here is the server example's.
func Example_client() {
	conn, peer := net.Pipe()
	defer conn.Close()
	go serve(peer)

	in, framer := &reader{from: conn}, codec.NewBackendFramer(codec.MaxBody)
	untilReady := func() {
		for {
			switch m := must(next(in, framer.Next)); m.Type() {
			case codec.TypeRowDescription:
				for _, column := range must(codec.DecodeRowDescription(m.Body())).All() {
					fmt.Printf("column %s\n", column.Name)
				}
			case codec.TypeDataRow:
				fmt.Printf("row %q\n", must(codec.DecodeDataRow(m.Body())).AppendTo(nil))
			case codec.TypeCommandComplete:
				fmt.Printf("complete %s\n", must(codec.DecodeCommandComplete(m.Body())))
			case codec.TypeErrorResponse:
				fmt.Printf("error %s\n", must(codec.DecodeFields(m.Body())).Get(codec.FieldMessage))
			case codec.TypeReadyForQuery:
				fmt.Printf("ready %c\n", must(codec.DecodeReadyForQuery(m.Body())))
				return
			}
		}
	}

	must(conn.Write(codec.AppendStartupMessage(nil, codec.Version30, codec.Parameter{Name: "user", Value: "app"})))
	untilReady()
	must(conn.Write(codec.AppendQuery(nil, "SELECT 1")))
	untilReady()
	// Output:
	// ready I
	// column user
	// column query
	// row ["app" "SELECT 1"]
	// complete SELECT 1
	// ready I
}

// A real driver talks to serve, which is the whole server.
func Example_server() {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() { serve(must(listener.Accept())) }()

	ctx := context.Background()
	conn := must(pgconn.Connect(ctx, "postgres://app@"+listener.Addr().String()+"?sslmode=disable"))
	defer conn.Close(ctx)
	fmt.Printf("%q\n", must(conn.Exec(ctx, "hello").ReadAll())[0].Rows)
	// Output: [["app" "hello"]]
}

// serve is a server that lets anyone in and echoes each query as a row.
func serve(conn net.Conn) {
	defer conn.Close()
	in := &reader{from: conn}
	packet := must(next(in, codec.NextStartupPacket))
	for packet.Code() == codec.SSLRequestCode || packet.Code() == codec.GSSENCRequestCode {
		must(conn.Write([]byte{'N'}))
		packet = must(next(in, codec.NextStartupPacket))
	}
	user := must(codec.DecodeStartupMessage(packet.Body())).Get("user")

	const textOID = 25
	framer := codec.NewFrontendFramer(1 << 20)
	for out := codec.AppendAuthenticationOK(nil); ; {
		must(conn.Write(codec.AppendReadyForQuery(out, codec.TxIdle)))
		m, err := next(in, framer.Next)
		if err != nil || m.Type() != codec.TypeQuery {
			return
		}
		out = codec.AppendRowDescription(out[:0],
			codec.Column{Name: []byte("user"), TypeOID: textOID, TypeSize: -1, TypeModifier: -1},
			codec.Column{Name: []byte("query"), TypeOID: textOID, TypeSize: -1, TypeModifier: -1})
		out = codec.AppendDataRow(out, user, must(codec.DecodeQuery(m.Body())))
		out = codec.AppendCommandComplete(out, "SELECT 1")
	}
}

// A proxy decides at the header and passes a large body on as it arrives.
func ExampleFramer_Advance() {
	framer := codec.NewFrontendFramer(codec.MaxBody)
	var unread []byte
	for chunk := range slices.Chunk(codec.AppendCopyDone(codec.AppendCopyData(nil, make([]byte, 20))), 12) {
		for unread = append(unread, chunk...); len(unread) > 0; {
			if framer.Remaining() == 0 {
				h, err := framer.Peek(unread)
				if errors.Is(err, codec.ErrIncomplete) {
					break
				}
				framer.Begin(must(h, err))
				fmt.Printf("%c of %d bytes\n", h.Type, h.Size())
			}
			n := framer.Advance(len(unread))
			fmt.Println("  forward", n)
			unread = unread[n:]
		}
	}
	// Output:
	// d of 25 bytes
	//   forward 12
	//   forward 12
	//   forward 1
	// c of 5 bytes
	//   forward 5
}
