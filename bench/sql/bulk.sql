-- 20,000 rows of about 100 bytes each make a 2 MB result.
CREATE TABLE pgshunt_bench.bulk AS
SELECT n AS id, rpad(n::text, 80, 'x') AS body FROM generate_series(1, 20000) AS n;

-- COPY into this table has a WHERE clause that keeps no good row, so the table
-- stays empty however much is sent.
CREATE UNLOGGED TABLE pgshunt_bench.sink (id int, body text);
CREATE SEQUENCE pgshunt_bench.sink_rows;

CREATE TABLE pgshunt_bench.locked AS SELECT 1 AS id;
