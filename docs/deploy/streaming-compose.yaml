# pgshunt in front of RisingWave, with Kafka and a schema registry. It keeps no
# data, has no passwords and listens only on loopback: it is for trying out.
#
#   docker compose -f docs/deploy/streaming-compose.yaml up --build
#   psql -h 127.0.0.1 -p 6432 -U root dev
#   dev=> CREATE TABLE stock_items (sku VARCHAR PRIMARY KEY, units INT);
#   dev=> SHOW TOPICS;
name: pgshunt-streaming

services:
  pgshunt:
    build: {context: ../.., dockerfile: docs/deploy/Dockerfile}
    configs: [{source: pgshunt, target: /etc/pgshunt/pgshunt.yaml}]
    ports: ["127.0.0.1:6432:6432"]
    depends_on: [risingwave, schema-registry]

  risingwave:
    image: risingwavelabs/risingwave:v3.0.0
    command: single_node

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:29092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:29092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:29092 --list
      interval: 5s
      retries: 20

  schema-registry:
    image: confluentinc/cp-schema-registry:8.0.0
    environment:
      SCHEMA_REGISTRY_HOST_NAME: schema-registry
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:29092
    depends_on:
      kafka: {condition: service_healthy}

configs:
  pgshunt:
    content: |
      listen: 0.0.0.0:6432
      auth: {allow_passwordless: true}
      servers:
        stream:
          url: postgres://root@risingwave:4566/dev?sslmode=disable
          preset: risingwave
      kafka:
        brokers: ["kafka:29092"]
        schema_registry: http://schema-registry:8081
        users: [root]
