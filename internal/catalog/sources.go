package catalog

import "strconv"

// A source is a query for facts about one class of object. Every role may read
// these tables, and reading them locks no user table.
type source struct {
	class class
	// watch follows SELECT. For each row whose change calls for running query
	// again, it gives the OID of the object and the row's xmin.
	watch string
	// query returns the OID, the name or NULL, whether the object is unsafe in
	// itself, whether it needs a call, what it uses in node-tree form and, for a
	// function, whether it is opaque.
	query string
}

// notableRelations leaves out the plain tables, which are safe and many.
const notableRelations = `pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S') AND
	(relkind IN ('v', 'f', 'S') OR relpersistence <> 'p' OR relrowsecurity OR relhassubclass)`

var sources = [...]source{
	// A built-in that a parallel worker cannot run depends on its process. A
	// function can be called without looking like it if it takes one argument
	// (x.f) or is named like a keyword.
	{function, "oid, xmin FROM pg_proc", `
		SELECT p.oid, proname,
			provolatile = 'v' OR p.oid < ` + strconv.Itoa(firstUserOID) + ` AND proparallel <> 's',
			proargtypes[0] = 'internal'::regtype IS TRUE OR NOT (
				pronargs > 0 AND pronargs - pronargdefaults <= 1 OR
				proname::text IN (SELECT word FROM pg_get_keywords())),
			proargdefaults,
			p.oid >= ` + strconv.Itoa(firstUserOID) + ` AND
				prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))
		FROM pg_proc p
		WHERE prokind <> 'p' AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)`},
	// An aggregate is always marked immutable, whatever it is made of.
	{function, "aggfnoid::oid, xmin FROM pg_aggregate", `
		SELECT aggfnoid::oid, NULL, false, false, ' :funcid ' || part::oid::text
		FROM pg_aggregate, unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggserialfn,
			aggdeserialfn, aggmtransfn, aggminvtransfn, aggmfinalfn]) part
		WHERE part::oid <> 0`},
	{operator, "oid, xmin FROM pg_operator", `
		SELECT oid, oprname, false, false, ' :funcid ' || oprcode::oid::text FROM pg_operator`},
	{dataType, "casttarget, unnest(ARRAY[c.xmin, t.xmin]) FROM pg_cast c JOIN pg_type t ON t.oid = casttarget", `
		SELECT casttarget, typname, false, false, ' :funcid ' || castfunc::text
		FROM pg_cast JOIN pg_type t ON t.oid = casttarget`},
	// A replica lacks unlogged and temporary data, sees sequences ahead of their
	// value, and reads foreign tables over connections of its own.
	{relation, "oid, xmin FROM " + notableRelations, `
		SELECT oid, relname, relkind IN ('f', 'S') OR relpersistence <> 'p', false, NULL
		FROM ` + notableRelations},
	{relation, "inhparent, xmin FROM pg_inherits", `
		SELECT inhparent, NULL, false, false, ' :relid ' || inhrelid::text FROM pg_inherits`},
	// Stored definitions are read rather than pg_depend, which omits built-ins.
	{relation, "ev_class, xmin FROM pg_rewrite", `
		SELECT ev_class, NULL, false, false, ev_action
		FROM pg_rewrite JOIN pg_class c ON c.oid = ev_class
		WHERE relkind = 'v' AND ev_type = '1'`},
	{relation, "polrelid, xmin FROM pg_policy", `
		SELECT polrelid, NULL, false, false, polqual FROM pg_policy WHERE polcmd IN ('r', '*')`},
}
