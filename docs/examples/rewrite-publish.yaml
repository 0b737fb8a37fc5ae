# Every new table can be read by the role reporting, and joins the publication
# everything. The three statements commit together or not at all.
#
# Run once:  CREATE ROLE reporting;  CREATE PUBLICATION everything;
#
# The steps run as the client, who must own the publication. A published table
# needs a key, or a full replica identity, to take UPDATE and DELETE.
servers:
  main:
    url: postgres://postgres@127.0.0.1:5432
vars: {reader: reporting, publication: everything}
rewrites:
  - name: publish
    commands: [CREATE TABLE]
    steps:
      - sql: "{{.Statement}}"
      - sql: "GRANT SELECT ON {{.Name}} TO {{ident .Vars.reader}}"
      - name: key
        sql: SELECT FROM pg_index WHERE indrelid = '{{.Name}}'::regclass AND indisprimary
      - sql: "{{if not .Steps.key}} ALTER TABLE {{.Name}} REPLICA IDENTITY FULL {{end}}"
      # PostgreSQL cannot publish an unlogged table.
      - sql: "{{if not .Unlogged}} ALTER PUBLICATION {{ident .Vars.publication}} ADD TABLE {{.Name}} {{end}}"
