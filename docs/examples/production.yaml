# One of two instances behind a load balancer, with TLS on both sides, in front
# of a pair of servers of which either may be the primary.
listen: ["0.0.0.0:6432", /run/pgshunt/.s.PGSQL.6432]
servers:
  main:
    url: postgres://pgshunt:${PGSHUNT_PASSWORD}@db1.example.com,db2.example.com?target_session_attrs=primary&sslmode=verify-full&sslrootcert=system
pool: {mode: transaction, size: 32}
tls: {cert: server.crt, key: server.key}
auth:
  hba_file: pg_hba.conf
  query: SELECT * FROM pgshunt.password_of($1) # see docs/login.md
limits: {server_connections: 180, idle_in_transaction: 10m}
admin: {listen: "127.0.0.1:9632", users: [postgres]}
log: {format: json}

proxy_protocol_from: [10.0.0.0/28]
instance: 1
peers:
  1: 10.0.1.11:6432
  2: 10.0.1.12:6432
