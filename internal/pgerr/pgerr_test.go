package pgerr_test

import (
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
)

func TestEveryFieldSurvivesTheWire(t *testing.T) {
	var want pgconn.PgError
	for i, v := 0, reflect.ValueOf(&want).Elem(); i < v.NumField(); i++ {
		if v.Field(i).CanInt() {
			v.Field(i).SetInt(int64(i))
		} else {
			v.Field(i).SetString(v.Type().Field(i).Name)
		}
	}
	m := codec.Message(pgerr.Append(nil, &want))
	if got := pgerr.Parse(m.Body()); m.Type() != codec.TypeErrorResponse || *got != want {
		t.Errorf("error came back as %c %#v", m.Type(), got)
	}
	m = pgerr.AppendNotice(nil, (*pgconn.Notice)(&want))
	if got := pgerr.ParseNotice(m.Body()); m.Type() != codec.TypeNoticeResponse || *got != pgconn.Notice(want) {
		t.Errorf("notice came back as %c %#v", m.Type(), got)
	}
}

func TestTextCannotForgeAField(t *testing.T) {
	got := pgerr.Parse(codec.Message(pgerr.Append(nil, pgerr.New("42601", "near x\x00C00000", ""))).Body())
	if got.Code != "42601" || got.Message != `near x\0C00000` {
		t.Errorf("got %#v", got)
	}
}

func TestFrom(t *testing.T) {
	inner := pgerr.New("42601", "inner", "")
	if got := pgerr.From(fmt.Errorf("outer: %w", inner), pgerr.InternalError); got != inner {
		t.Errorf("a wrapped error became %v", got)
	}
	if got := pgerr.From(errors.New("plain"), pgerr.InternalError); got.Code != pgerr.InternalError || got.Message != "plain" {
		t.Errorf("a plain error became %v", got)
	}
	if got := pgerr.Parse([]byte("Mno end")); got.Code != pgerr.ProtocolViolation {
		t.Errorf("a malformed body became %v", got)
	}
}
