-- The capture trigger writes a description of each table that DDL touches into
-- the WAL, inside the DDL's own transaction.
--
-- The carrier is a logical message, not a log table: a table would fall into every
-- FOR ALL TABLES publication and stop its native subscribers, and a publication
-- made for it could not be read from older slots. Any role may emit a message, so
-- ours are signed with a key that only roles which may read the WAL can see.

CREATE SCHEMA IF NOT EXISTS pgshunt_capture;

DO $$
BEGIN
	IF NOT (SELECT rolsuper FROM pg_namespace n JOIN pg_roles r ON r.oid = n.nspowner WHERE nspname = 'pgshunt_capture') THEN
		RAISE insufficient_privilege USING MESSAGE = 'schema pgshunt_capture must be owned by a superuser';
	END IF;
END $$;

-- A materialized view, because those are never published.
CREATE MATERIALIZED VIEW IF NOT EXISTS pgshunt_capture.secret AS
	SELECT gen_random_uuid()::text || gen_random_uuid()::text AS key;

-- A database restored from a schema-only dump has the trigger, but no key yet.
CREATE OR REPLACE FUNCTION pgshunt_capture.has_key() RETURNS boolean
LANGUAGE sql STABLE AS $$
	SELECT relispopulated FROM pg_class WHERE oid = 'pgshunt_capture.secret'::regclass
$$;

CREATE OR REPLACE FUNCTION pgshunt_capture.signing_key() RETURNS text
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
	IF pgshunt_capture.has_key() AND (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = session_user) THEN
		RETURN (SELECT key FROM pgshunt_capture.secret);
	END IF;
	RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION pgshunt_capture.utf8(value text) RETURNS bytea
LANGUAGE sql STABLE AS $$
	SELECT convert_to(value, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END)
$$;

CREATE OR REPLACE FUNCTION pgshunt_capture.emit(command text, description jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	key bytea;
	payload bytea := pgshunt_capture.utf8((description || jsonb_build_object(
		'command', command, 'xid', pg_current_xact_id()::xid::text::bigint))::text);
BEGIN
	IF NOT pgshunt_capture.has_key() THEN
		REFRESH MATERIALIZED VIEW pgshunt_capture.secret;
	END IF;
	key := (SELECT pgshunt_capture.utf8(s.key) FROM pgshunt_capture.secret s);
	PERFORM pg_logical_emit_message(true, 'pgshunt.schema.v1', sha256(key || sha256(key || payload)) || payload);
END $$;

CREATE OR REPLACE FUNCTION pgshunt_capture.describe(relation oid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
	SELECT jsonb_build_object(
		'oid', c.oid::bigint, 'schema', n.nspname, 'table', c.relname,
		'publications', ARRAY(
			SELECT p.pubname FROM pg_publication p
			WHERE p.puballtables OR EXISTS (
				SELECT FROM pg_class member
				WHERE member.oid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid)) || c.oid) AND (
					EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = member.oid) OR
					EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid AND pnnspid = member.relnamespace)))),
		'columns', ARRAY(
			SELECT jsonb_build_object(
				'number', a.attnum, 'name', a.attname, 'type', format_type(a.atttypid, a.atttypmod),
				'type_oid', a.atttypid::bigint, 'type_modifier', a.atttypmod,
				'not_null', a.attnotnull, 'generated', a.attgenerated <> '',
				'key', c.relreplident = 'f' OR EXISTS (
					SELECT FROM pg_index i
					WHERE i.indrelid = c.oid AND i.indimmediate AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
						AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END),
				-- Not to_jsonb, which could run a user's cast as the superuser.
				'missing', encode(pgshunt_capture.utf8(array_to_string(a.attmissingval, '')), 'base64'))
			FROM pg_attribute a
			WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
			ORDER BY a.attnum))
	FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
	WHERE c.oid = relation
$$;

-- The helpers above run under these settings, which are those of PinSettings.
CREATE OR REPLACE FUNCTION pgshunt_capture.capture() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres SET TimeZone = 'UTC'
SET bytea_output = hex SET extra_float_digits = 3 SET lc_monetary = 'C'
SET quote_all_identifiers = off SET jit = off
AS $$
DECLARE
	affected oid[];
BEGIN
	CASE tg_event
	WHEN 'table_rewrite' THEN
		affected := ARRAY[pg_event_trigger_table_rewrite_oid()];
	WHEN 'sql_drop' THEN
		PERFORM pgshunt_capture.emit(tg_tag, jsonb_build_object(
			'oid', objid::bigint, 'schema', schema_name, 'table', object_name, 'dropped', true))
		FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table' AND NOT is_temporary;
		-- Columns that went with something else, such as their type.
		affected := ARRAY(
			SELECT objid FROM pg_event_trigger_dropped_objects()
			WHERE object_type = 'table column' AND tg_tag <> 'ALTER TABLE');
	ELSE
		affected := ARRAY(
			WITH RECURSIVE command AS (SELECT classid, objid FROM pg_event_trigger_ddl_commands()),
			touched (relation) AS (
				SELECT objid FROM command WHERE classid = 'pg_class'::regclass
				UNION
				SELECT c.oid FROM command JOIN pg_class c ON c.relnamespace = command.objid
				WHERE tg_tag = 'ALTER SCHEMA'
				UNION -- Tables that use an altered type, or an array of it.
				SELECT d.objid FROM command
				JOIN pg_type t ON CASE command.classid WHEN 'pg_type'::regclass THEN t.oid ELSE t.typrelid END = command.objid
				JOIN pg_depend d ON d.refclassid = 'pg_type'::regclass AND d.refobjid IN (t.oid, t.typarray)
				WHERE tg_tag = 'ALTER TYPE' AND d.classid = 'pg_class'::regclass
				UNION
				SELECT inhrelid FROM pg_inherits JOIN touched ON inhparent = relation)
			SELECT relation FROM touched);
	END CASE;

	PERFORM pgshunt_capture.emit(tg_tag,
		pgshunt_capture.describe(oid) || jsonb_build_object('rewritten', tg_event = 'table_rewrite'))
	FROM (
		SELECT oid FROM pg_class
		WHERE oid = ANY (affected) AND relkind IN ('r', 'p') AND relpersistence <> 't' ORDER BY oid
	) AS tables;
END $$;

-- Default privileges may have handed out the secret, or the right to create here.
DO $$
DECLARE
	grantee text;
BEGIN
	FOR grantee IN
		SELECT 'PUBLIC' UNION
		SELECT acl.grantee::regrole::text
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, aclexplode(c.relacl || n.nspacl) acl
		WHERE c.oid = 'pgshunt_capture.secret'::regclass AND acl.grantee NOT IN (0, c.relowner)
	LOOP
		EXECUTE format('REVOKE ALL ON pgshunt_capture.secret FROM %s', grantee);
		EXECUTE format('REVOKE ALL ON SCHEMA pgshunt_capture FROM %s', grantee);
	END LOOP;
END $$;
REVOKE ALL ON ALL FUNCTIONS IN SCHEMA pgshunt_capture FROM PUBLIC;
GRANT USAGE ON SCHEMA pgshunt_capture TO PUBLIC;
GRANT EXECUTE ON FUNCTION pgshunt_capture.signing_key() TO PUBLIC;

DROP EVENT TRIGGER IF EXISTS pgshunt_capture_end;
DROP EVENT TRIGGER IF EXISTS pgshunt_capture_drop;
DROP EVENT TRIGGER IF EXISTS pgshunt_capture_rewrite;
CREATE EVENT TRIGGER pgshunt_capture_end ON ddl_command_end EXECUTE FUNCTION pgshunt_capture.capture();
CREATE EVENT TRIGGER pgshunt_capture_drop ON sql_drop EXECUTE FUNCTION pgshunt_capture.capture();
CREATE EVENT TRIGGER pgshunt_capture_rewrite ON table_rewrite EXECUTE FUNCTION pgshunt_capture.capture();
ALTER EVENT TRIGGER pgshunt_capture_end ENABLE ALWAYS;
ALTER EVENT TRIGGER pgshunt_capture_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER pgshunt_capture_rewrite ENABLE ALWAYS;
