# RisingWave with its preset: tables, sources and materialized views get their
# Kafka topics and schemas. docs/deploy/streaming-compose.yaml runs such a stack.
servers:
  stream:
    url: postgres://root@127.0.0.1:4566/dev
    preset: risingwave
kafka:
  brokers: [127.0.0.1:9092]
  schema_registry: http://127.0.0.1:8081
  users: [root]
  # The same two, as RisingWave reaches them.
  advertised: {brokers: ["kafka:29092"], schema_registry: "http://schema-registry:8081"}
risingwave:
  function_links: {java: "http://java-udf:8815", python: "http://python-udf:8815"}
