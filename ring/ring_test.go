package ring_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/ring"
)

func Example() {
	var r ring.Ring
	r.Grow(ring.MinSize)
	n, _ := strings.NewReader("hello, world").Read(r.Tail())
	r.Commit(n)

	fmt.Printf("%s\n", r.Head()[:5])
	r.Discard(r.Len())
	fmt.Println("bytes held when empty:", r.Cap())
	// Output:
	// hello
	// bytes held when empty: 0
}

func TestRingIsAQueue(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	rng := rand.New(source)
	var r ring.Ring
	var model []byte
	wraps := 0
	for step := range 20000 {
		switch rng.IntN(8) {
		case 0:
			p := make([]byte, rng.IntN(3000))
			_, _ = source.Read(p)
			_, _ = r.Write(p)
			model = append(model, p...)
		case 1, 2:
			r.Grow(ring.MinSize)
			p := r.Tail()
			p = p[:rng.IntN(len(p)+1)]
			_, _ = source.Read(p)
			model = append(model, p...)
			r.Commit(len(p))
		case 3:
			r.Unwrap()
			if !bytes.Equal(r.Head(), model) {
				t.Fatalf("step %d: Unwrap changed the bytes", step)
			}
		case 4:
			r.Discard(len(model))
			model = nil
		default:
			n := rng.IntN(len(model) + 1)
			r.Discard(n)
			model = model[n:]
		}
		if r.Wrapped() {
			wraps++
		}
		if r.Len() != len(model) || !bytes.HasPrefix(model, r.Head()) || r.Wrapped() != (len(r.Head()) < len(model)) {
			t.Fatalf("step %d: ring has %d bytes, %d in its head; want %d", step, r.Len(), len(r.Head()), len(model))
		}
		if len(model) == 0 && r.Cap() != 0 {
			t.Fatalf("step %d: an empty ring holds %d bytes", step, r.Cap())
		}
	}
	if wraps == 0 {
		t.Fatal("the ring never wrapped")
	}
}
