listen: {{.Listen}}
loops: {{.Loops}}
admin: {listen: "{{.Admin}}", pprof: true}
auth: {users_file: users.txt}
log: {level: warn}
pool: {mode: {{.Mode}}, size: {{.PoolSize}}}
{{- if .TLS}}
tls: {cert: server.crt, key: server.key}
{{- end}}
servers:
  main: {url: {{printf "%q" .Server.URL}}}
  # The same server under a second name, so that every statement is routed.
  ddl: {url: {{printf "%q" .Server.URL}}}
{{- if .Rules}}
  stream: {url: {{printf "%q" .Server.URL}}, preset: risingwave}
{{- end}}
routes:
{{- if .Rules}}
  - {databases: [streaming], to: stream}
{{- end}}
  - {commands: [CREATE TABLE, ALTER TABLE, DROP TABLE], to: ddl}
  - {to: main}
{{- if .Rules}}
# No statement of the benchmark needs Kafka, so nothing listens there.
kafka: {brokers: ["{{.Unused}}"], schema_registry: "http://{{.Unused}}"}
rewrites:
{{- range .Rules}}
  - commands: [CREATE TABLE]
    steps:
      - sql: "{{"{{.Statement}}"}}"
      - sql: "GRANT SELECT ON {{"{{.Name}}"}} TO reader_{{.}}"
{{- end}}
{{- end}}
