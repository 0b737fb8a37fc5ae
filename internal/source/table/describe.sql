-- The tables of publication $1, one JSON object each.
--
-- This works out membership itself because pg_publication_tables locks every
-- table, and so waits for as long as any one of them is being rewritten.
-- OFFSET 0 has each table's entry found by its own OID, not among all of the publication's.
SELECT json_build_object(
    'oid', c.oid::bigint,
    'schema', n.nspname,
    'table', c.relname,
    'columns', (
        SELECT json_agg(json_build_object(
            'number', a.attnum,
            'name', a.attname,
            'type', format_type(a.atttypid, a.atttypmod),
            'type_oid', a.atttypid::bigint,
            'type_modifier', a.atttypmod,
            'generated', CASE WHEN a.attgenerated <> '' THEN (
                SELECT pg_get_expr(d.adbin, d.adrelid) FROM pg_attrdef d
                WHERE d.adrelid = c.oid AND d.adnum = a.attnum) END
        ) ORDER BY a.attnum)
        FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
    'key', (
        SELECT (i.indkey::int2[])[:i.indnkeyatts - 1] FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indimmediate AND i.indisunique AND NOT i.indisexclusion
          AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END),
    'identity', c.relreplident,
    'partitioned', c.relkind = 'p',
    'listed', own.prattrs::int2[],
    'filter', pg_get_expr(own.prqual, own.prrelid),
    'membership', md5(concat_ws(' ', p.oid, p.xmin, lineage.entries, (
        WITH RECURSIVE below (oid, attached) AS (
            SELECT c.oid, '' WHERE c.relkind = 'p'
            UNION ALL
            SELECT i.inhrelid, i.xmin::text FROM below JOIN pg_inherits i ON i.inhparent = below.oid)
        SELECT string_agg(concat_ws(':', oid, attached, part.relfilenode), ' ' ORDER BY oid)
        FROM below JOIN pg_class part USING (oid)), (
        SELECT string_agg(concat_ws(':', field.attnum, field.atttypid), ' ' ORDER BY a.attnum, field.attnum)
        FROM pg_attribute a
        JOIN pg_type t ON t.oid = a.atttypid
        JOIN pg_type element ON element.oid = CASE t.typelem WHEN 0 THEN t.oid ELSE t.typelem END
        JOIN pg_attribute field ON field.attrelid = element.typrelid AND field.attnum > 0
        WHERE a.attrelid = c.oid AND a.attnum > 0))),
    'storage', c.relfilenode::bigint,
    'capture', (
        SELECT max(xmin::text::bigint) FROM pg_event_trigger
        WHERE starts_with(evtname, 'pgshunt_capture_') AND evtenabled = 'A' HAVING count(*) = 3),
    'labels', (
        SELECT json_object_agg(e.oid, e.enumlabel)
        FROM pg_attribute a
        JOIN pg_type t ON t.oid = a.atttypid
        JOIN pg_enum e ON e.enumtypid IN (t.oid, t.typelem, t.typbasetype)
        WHERE a.attrelid = c.oid AND a.attnum > 0),
    'rows', greatest(c.reltuples, 0)::bigint,
    'readable', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
        AND NOT row_security_active(c.oid))
FROM pg_publication p
CROSS JOIN pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (
    -- The table and the partitioned tables above it, and how each is published.
    WITH RECURSIVE above (oid, attached) AS (
        SELECT c.oid, ''
        UNION ALL
        SELECT i.inhparent, i.xmin::text FROM above JOIN pg_inherits i ON i.inhrelid = above.oid
        WHERE c.relispartition)
    SELECT bool_or(e.published AND above.oid = c.oid) AS itself,
           bool_or(e.published AND above.oid <> c.oid) AS through_ancestor,
           bool_or(s.oid IS NOT NULL AND above.oid = c.oid) AS through_schema,
           string_agg(concat_ws(':', attached, r.oid, s.oid), ' ' ORDER BY above.oid) AS entries
    FROM above
    JOIN pg_class member ON member.oid = above.oid
    LEFT JOIN LATERAL (SELECT * FROM pg_publication_rel WHERE prrelid = member.oid OFFSET 0) AS r ON r.prpubid = p.oid
    LEFT JOIN pg_publication_namespace s ON s.pnpubid = p.oid AND s.pnnspid = member.relnamespace
    CROSS JOIN LATERAL (SELECT p.puballtables OR r.oid IS NOT NULL OR s.oid IS NOT NULL) AS e (published)
) AS lineage
LEFT JOIN LATERAL (SELECT * FROM pg_publication_rel WHERE prrelid = c.oid OFFSET 0) AS own
    ON own.prpubid = p.oid AND NOT lineage.through_schema
WHERE p.pubname = $1
  AND c.relkind IN ('r', 'p') AND c.relpersistence = 'p'
  AND c.oid >= 16384 -- not built in
  AND n.nspname NOT IN ('pgshunt_capture', 'pgshunt_source', 'pgshunt_staging')
  AND CASE WHEN p.pubviaroot THEN lineage.itself AND NOT lineage.through_ancestor
           ELSE c.relkind = 'r' AND (lineage.itself OR lineage.through_ancestor) END
ORDER BY n.nspname, c.relname
