# Tables and indexes whose names start with archive_ go to the tablespace cold,
# unless the statement names another.
#
# Run once:  CREATE TABLESPACE cold LOCATION '/mnt/cold';
servers:
  main:
    url: postgres://postgres@127.0.0.1:5432
vars: {tablespace: cold}
rewrites:
  - commands: [CREATE TABLE]
    names: [archive_*]
    steps:
      - sql: >-
          {{.Before "AS"}}
          {{if not (.Has "TABLESPACE")}} TABLESPACE {{ident .Vars.tablespace}} {{end}}
          {{.From "AS"}}
  - commands: [CREATE INDEX]
    names: [archive_*]
    steps:
      - sql: >-
          {{.Before "WHERE"}}
          {{if not (.Has "TABLESPACE")}} TABLESPACE {{ident .Vars.tablespace}} {{end}}
          {{.From "WHERE"}}
