-- A little of everything that a dump has to carry.
CREATE SCHEMA shop;
CREATE TYPE shop.mood AS ENUM ('keen', 'müde');
CREATE TABLE shop.customers (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    mood shop.mood,
    photo bytea,
    joined timestamptz,
    score float8
);
CREATE TABLE shop.orders (id serial, customer int REFERENCES shop.customers, note jsonb) PARTITION BY HASH (id);
CREATE TABLE shop.orders_0 PARTITION OF shop.orders FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE shop.orders_1 PARTITION OF shop.orders FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE INDEX ON shop.orders (customer);
CREATE FUNCTION shop.trim_name() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.name := btrim(NEW.name); -- a semicolon in a body
    RETURN NEW;
END $$;
CREATE TRIGGER trim_name BEFORE INSERT ON shop.customers FOR EACH ROW EXECUTE FUNCTION shop.trim_name();
CREATE FUNCTION shop.twice(n int) RETURNS int LANGUAGE sql BEGIN ATOMIC SELECT n * 2; END;
INSERT INTO shop.customers (name, mood, photo, joined, score)
SELECT E' 名前\t\\' || n, 'müde', sha256(n::text::bytea), to_timestamp(n * 86400), n / 7.0
FROM generate_series(1, 2000) AS n;
INSERT INTO shop.orders (customer, note)
SELECT n % 2000 + 1, jsonb_build_object('n', n) FROM generate_series(1, 20000) AS n;
CREATE VIEW shop.names AS SELECT name FROM shop.customers;
CREATE MATERIALIZED VIEW shop.totals AS SELECT customer, count(*) FROM shop.orders GROUP BY 1;
COMMENT ON TABLE shop.customers IS 'People who''ve ordered';
SELECT lo_from_bytea(424242, convert_to(repeat('large object ', 10000), 'UTF8'));
