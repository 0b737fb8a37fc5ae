listen: ${LISTEN}
admin: {listen: "${ADMIN}", users: [postgres]}
auth: {users_file: users.txt}
pool: {mode: transaction, size: 8}

servers:
  main: {url: "${MAIN}"}
  second: {url: "${SECOND}"}
  stream: {url: "${STREAM}", preset: risingwave}

routes:
  - {databases: [dev], to: stream}
  - {databases: [postgres], commands: [CREATE TABLE, DROP TABLE], to: second}
  - {to: main}

vars: {reader: reporting}
rewrites:
  - commands: [CREATE TABLE]
    databases: [demo]
    steps:
      - sql: "{{.Statement}}"
      - sql: "GRANT SELECT ON {{.Name}} TO {{ident .Vars.reader}}"

kafka:
  brokers: ["${BROKER}"]
  schema_registry: ${REGISTRY}
  users: [postgres]

sources:
  secret: ${SECRET}
  connections: {shop: "${SHOP}"}
