# Table DDL goes to one server, reads to a replica, and the rest to a primary.
listen: 127.0.0.1:6432
servers:
  main:
    url: postgres://postgres@127.0.0.1:5432
    replicas: ["postgres://postgres@127.0.0.1:5433"]
    max_lag: 2s
  ddl:
    url: postgres://postgres@127.0.0.1:5434
routes:
  - {commands: [CREATE TABLE, DROP TABLE], to: ddl}
  - {to: main}
auth:
  # Each server salts a password differently, so the proxy needs it in full.
  users_file: userlist.txt
