-- The tables of the application-like reads: 10,000 customers with ten orders each.
CREATE TABLE pgshunt_bench.customers AS
SELECT n AS id,
       'customer' || n || '@example.com' AS email_address,
       'First' || n AS first_name,
       'Last' || n AS last_name,
       md5(n::text) AS password_digest,
       '+1555' || lpad(n::text, 7, '0') AS phone_number,
       n || ' Long Street' AS address_line_1,
       NULL::text AS address_line_2,
       'City ' || n % 300 AS city,
       lpad((n % 9000)::text, 5, '0') AS postal_code,
       (ARRAY['US', 'DE', 'JP', 'BR'])[n % 4 + 1] AS country_code,
       'en-US' AS preferred_locale,
       'UTC' AS time_zone,
       n % 7 = 0 AS is_verified,
       n % 3 = 0 AS marketing_opt_in,
       n % 500 AS sign_in_count,
       (n % 1000 * 1.25)::numeric(10, 2) AS account_balance,
       jsonb_build_object('theme', 'dark', 'page_size', n % 50) AS preferences,
       md5('u' || n)::uuid AS external_id,
       timestamptz '2024-01-01Z' + n * interval '1 minute' AS created_at,
       timestamptz '2025-01-01Z' + n * interval '1 minute' AS updated_at,
       NULL::timestamptz AS deleted_at
FROM generate_series(1, 10000) AS n;
ALTER TABLE pgshunt_bench.customers ADD PRIMARY KEY (id);

CREATE TABLE pgshunt_bench.orders AS
SELECT n AS id,
       (n - 1) / 10 + 1 AS customer_id,
       (ARRAY['open', 'paid', 'shipped'])[n % 3 + 1] AS status,
       (n % 9973 * 0.37)::numeric(10, 2) AS total,
       timestamptz '2025-01-01Z' + n * interval '1 minute' AS placed_at
FROM generate_series(1, 100000) AS n;
ALTER TABLE pgshunt_bench.orders ADD PRIMARY KEY (id);
CREATE INDEX ON pgshunt_bench.orders (customer_id);

-- Unlogged, so that no checkpoint disturbs the rows that are measured next.
CREATE UNLOGGED TABLE pgshunt_bench.visits (id bigserial, customer_id int);

ANALYZE pgshunt_bench.customers, pgshunt_bench.orders;
