package catalog

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The OIDs of current_setting's two forms, which are fixed.
const currentSetting, currentSettingMissingOK = 2077, 3294

// readOnlyBytes is how a node tree shows "read_only" within a text constant.
var readOnlyBytes = []byte(strings.Trim(fmt.Sprintf("%d", []byte("read_only")), "[]"))

// readTree notes what a stored query or expression (a pg_node_tree) uses. The
// form is "{NODE :field value ...}". Spaces within names are escaped, and at
// worst a name that mimics a field adds a use.
func (f *fact) readTree(tree []byte) {
	for rest, more := tree, true; more; {
		_, rest, more = bytes.Cut(rest, []byte(" :"))
		field, value, _ := bytes.Cut(rest, []byte(" "))
		switch string(field) {
		case "funcid", "opfuncid", "aggfnoid", "winfnoid", "tsmhandler":
			oid := leadingOID(value)
			f.uses = append(f.uses, object{function, oid})
			if oid == currentSetting || oid == currentSettingMissingOK {
				_, argument, _ := bytes.Cut(value, []byte("{"))
				constant, _, _ := bytes.Cut(argument, []byte("}"))
				f.unsafe = f.unsafe || !bytes.HasPrefix(constant, []byte("CONST ")) || bytes.Contains(constant, readOnlyBytes)
			}
		case "opno":
			f.uses = append(f.uses, object{operator, leadingOID(value)})
		case "relid":
			f.uses = append(f.uses, object{relation, leadingOID(value)})
		case "hasForUpdate":
			f.unsafe = f.unsafe || bytes.HasPrefix(value, []byte("true"))
		}
	}
	f.uses = slices.Compact(f.uses)
}

// leadingOID returns the OID that text starts with, or the invalid OID 0.
func leadingOID(text []byte) uint32 {
	digits := text[:len(text)-len(bytes.TrimLeft(text, "0123456789"))]
	oid, err := strconv.ParseUint(string(digits), 10, 32)
	if err != nil {
		return 0
	}
	return uint32(oid)
}
