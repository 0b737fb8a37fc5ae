# Tables are created, altered and dropped on main and on its logical subscriber
# alike. Neither server commits until both have run the statement.
#
# The client logs in to both as itself, so both need the same password verifier,
# or auth.users_file needs the password.
servers:
  main:
    url: postgres://postgres@127.0.0.1:5432
  copy:
    url: postgres://postgres@127.0.0.1:5433
routes:
  - to: main
rewrites:
  # copy commits first. With IF NOT EXISTS and IF EXISTS there, a statement that
  # was interrupted between the two commits can simply be sent again.
  - commands: [CREATE TABLE]
    steps:
      - sql: "{{.Statement}}"
      - to: copy
        sql: "CREATE {{if .Unlogged}}UNLOGGED{{end}} TABLE IF NOT EXISTS {{.Name}} {{.Body}}"
  - commands: [DROP TABLE]
    steps:
      # Only the server knows whether a bare name is that of a temporary table.
      - &temporary
        name: temporary
        sql: >-
          SELECT FROM pg_class WHERE relpersistence = 't'
          AND oid IN (0 {{range .Names}}, to_regclass('{{.}}'){{end}})
      - sql: "{{.Statement}}"
      - to: copy
        sql: "{{if not .Steps.temporary}} DROP TABLE IF EXISTS {{.Names}} {{.Body}} {{end}}"
  # This one can be sent again if the client writes ADD COLUMN IF NOT EXISTS.
  - commands: [ALTER TABLE]
    steps:
      - *temporary
      - sql: "{{.Statement}}"
      - to: copy
        sql: "{{if not .Steps.temporary}} {{.Statement}} {{end}}"
