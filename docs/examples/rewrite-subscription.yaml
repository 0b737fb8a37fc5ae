# CREATE SUBSCRIPTION orders PUBLICATION everything;
#
# gets its CONNECTION from here, so no script holds the password. A statement
# with a CONNECTION of its own runs as it is.
#
# PostgreSQL keeps the string in pg_subscription, where superusers can read it.
servers:
  main:
    url: postgres://postgres@127.0.0.1:5432
secrets:
  # In production, write password=${PUBLISHER_PASSWORD}.
  publisher: host=127.0.0.1 port=5433 dbname=shop user=postgres password=change-me
rewrites:
  - commands: [CREATE SUBSCRIPTION]
    users: [postgres]
    steps:
      - sql: >-
          {{if .Has "CONNECTION"}} {{.Statement}}
          {{else}} CREATE SUBSCRIPTION {{.Name}} CONNECTION {{literal .Secrets.publisher}} {{.Body}}
          {{end}}
