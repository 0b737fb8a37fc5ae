package pgoutput

import "github.com/pgshunt/pgshunt/codec/internal/wire"

// Identity is a table's REPLICA IDENTITY setting.
type Identity byte

// The replica identities.
const (
	IdentityDefault Identity = 'd'
	IdentityNothing Identity = 'n'
	IdentityFull    Identity = 'f'
	IdentityIndex   Identity = 'i'
)

// Relation describes a table before its first change on a connection, and again
// when its definition may have changed.
type Relation struct {
	XID uint32
	OID uint32
	// Namespace is empty for pg_catalog.
	Namespace, Name []byte
	Identity        Identity
	Columns         []Column
}

// Column is one published column of a Relation.
type Column struct {
	// Key marks a column of the replica identity. Under IdentityFull all are marked.
	Key          bool
	Name         []byte
	TypeOID      uint32
	TypeModifier int32
}

// DecodeRelation decodes a Relation.
func DecodeRelation(message []byte, inStream bool) (Relation, error) {
	r := wire.NewReader(message)
	expect(&r, KindRelation)
	m := Relation{readXID(&r, inStream), r.Uint32(), r.CString(), r.CString(), Identity(r.Byte()), nil}
	for count := r.Uint16(); count > 0 && r.OK(); count-- {
		m.Columns = append(m.Columns, Column{r.Byte()&1 != 0, r.CString(), r.Uint32(), int32(r.Uint32())})
	}
	return m, check(&r, "Relation")
}

// AppendRelation appends a Relation.
func AppendRelation(dst []byte, m Relation) []byte {
	dst = appendName(appendKind(dst, KindRelation, m.XID), m.OID, m.Namespace, m.Name)
	dst = wire.AppendUint16(append(dst, byte(m.Identity)), uint16(len(m.Columns)))
	for _, c := range m.Columns {
		dst = wire.AppendCString(append(dst, flag(c.Key)), c.Name)
		dst = wire.AppendUint32(wire.AppendUint32(dst, c.TypeOID), uint32(c.TypeModifier))
	}
	return dst
}

// Type names a type that is not built in, ahead of a Relation that uses it. For
// a domain the name is that of its base type.
type Type struct {
	XID uint32
	OID uint32
	// Namespace is empty for pg_catalog.
	Namespace, Name []byte
}

// DecodeType decodes a Type.
func DecodeType(message []byte, inStream bool) (Type, error) {
	r := wire.NewReader(message)
	expect(&r, KindType)
	m := Type{readXID(&r, inStream), r.Uint32(), r.CString(), r.CString()}
	return m, check(&r, "Type")
}

// AppendType appends a Type.
func AppendType(dst []byte, m Type) []byte {
	return appendName(appendKind(dst, KindType, m.XID), m.OID, m.Namespace, m.Name)
}

func appendName(dst []byte, oid uint32, namespace, name []byte) []byte {
	return wire.AppendCString(wire.AppendCString(wire.AppendUint32(dst, oid), namespace), name)
}
