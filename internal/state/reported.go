package state

import (
	"bytes"
	"fmt"
	"iter"
	"slices"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/router"
)

// Reported is an immutable record of the ParameterStatus messages that a
// server has sent, or that a client has been sent.
type Reported struct {
	params  []codec.Parameter
	wire    []byte
	dialect router.Dialect
}

// NewReported returns a record of params, which it keeps.
func NewReported(params []codec.Parameter) *Reported {
	r := &Reported{params: params}
	for _, p := range params {
		r.wire = codec.AppendParameterStatus(r.wire, p.Name, p.Value)
	}
	r.dialect = router.Dialect{
		BackslashEscapes: r.Get("standard_conforming_strings") == "off",
		Encoding:         router.EncodingByName(r.Get("client_encoding")),
	}
	return r
}

// Dialect says how the session's SQL is lexed.
func (r *Reported) Dialect() router.Dialect { return r.dialect }

// HasLongCancelKeys reports whether the server is one that speaks protocol 3.2.
func (r *Reported) HasLongCancelKeys() bool {
	var major int
	_, _ = fmt.Sscanf(r.Get("server_version"), "%d", &major)
	return major >= 18
}

// Messages returns every parameter as a ParameterStatus.
func (r *Reported) Messages() []byte { return r.wire }

// Get returns a parameter's value, or "".
func (r *Reported) Get(name string) string {
	if i := r.index(name); i >= 0 {
		return r.params[i].Value
	}
	return ""
}

func (r *Reported) index(name string) int {
	return slices.IndexFunc(r.params, func(p codec.Parameter) bool { return p.Name == name })
}

// With returns the record after one more message.
func (r *Reported) With(name, value string) *Reported {
	params := slices.Clone(r.params)
	if i := r.index(name); i >= 0 {
		params[i].Value = value
	} else {
		params = append(params, codec.Parameter{Name: name, Value: value})
	}
	return NewReported(params)
}

// Equal reports whether both hold the same values in the same order.
func (r *Reported) Equal(other *Reported) bool { return r == other || bytes.Equal(r.wire, other.wire) }

// Since yields the parameters whose values differ from those in before.
func (r *Reported) Since(before *Reported) iter.Seq[codec.Parameter] {
	return func(yield func(codec.Parameter) bool) {
		for _, p := range r.params {
			if before.Get(p.Name) != p.Value && !yield(p) {
				return
			}
		}
	}
}
