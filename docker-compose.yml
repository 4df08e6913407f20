# A demo of Weir: three workers, traffic with one flooding tenant, and monitoring.
#
#   docker compose up --build                   the pool "nats"
#   docker compose --profile kafka up --build   and beside it the pool "kafka"
#
# Weir's dashboard: http://localhost:8080 (kafka: 8090), with the token below.
# Grafana: http://localhost:3000. Prometheus: http://localhost:9090.
#
# The password and tokens are public, so ports are published on 127.0.0.1 only.
name: weir

x-weir: &weir
  build:
    context: .
    dockerfile: deploy/Dockerfile
  read_only: true
  cap_drop: [ALL]
  # A worker exits if it starts before the traffic has created the stream or topic.
  restart: on-failure

x-worker: &worker
  <<: *weir
  # Above WEIR_DRAIN_TIMEOUT plus 5 s.
  stop_grace_period: 30s
  networks:
    default:
      # Prometheus finds the workers by this name.
      aliases: [workers]

x-worker-environment: &worker-environment
  WEIR_DATABASE_URL: postgres://weir:weir@postgres/weir?sslmode=disable
  WEIR_DEFAULT_LIMIT: 50/s
  WEIR_ADMIN_TOKEN: demo-admin-token
  WEIR_VIEWER_TOKEN: &viewer-token demo-viewer-token
  WEIR_LOG_FORMAT: text

x-nats-source: &nats-source
  WEIR_NATS_URL: nats://nats:4222
  WEIR_NATS_STREAM: DEMO

x-nats-worker: &nats-worker
  <<: *worker
  environment:
    <<: [*worker-environment, *nats-source]
    WEIR_POOL: nats
    WEIR_SINK: http://traffic:9000/
  depends_on:
    postgres: {condition: service_healthy}
    traffic: {condition: service_started}

x-kafka-source: &kafka-source
  WEIR_SOURCE: kafka
  WEIR_KAFKA_BROKERS: kafka:9092
  WEIR_KAFKA_TOPICS: demo

x-kafka-worker: &kafka-worker
  <<: *worker
  profiles: [kafka]
  environment:
    <<: [*worker-environment, *kafka-source]
    WEIR_POOL: kafka
    WEIR_SINK: http://kafka-traffic:9000/
  depends_on:
    postgres: {condition: service_healthy}
    kafka-traffic: {condition: service_started}

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: weir
      POSTGRES_PASSWORD: weir
    healthcheck:
      # Over TCP: the server that initializes the database listens on the socket alone.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, weir]
      interval: 2s
      retries: 60
    volumes:
      - postgres:/var/lib/postgresql/data

  nats:
    image: nats:2.15
    command: [--jetstream, --store_dir, /data]
    ports: ["127.0.0.1:4222:4222"]
    volumes:
      - nats:/data

  # Creates the stream, publishes to it for an hour, and is the workers' sink.
  traffic:
    <<: *weir
    command: [demo, traffic, --listen, ":9000"]
    environment: *nats-source
    depends_on: [nats]

  worker-1:
    <<: *nats-worker
    ports: ["127.0.0.1:8080:8080"]
  worker-2:
    <<: *nats-worker
    ports: ["127.0.0.1:8081:8080"]
  worker-3:
    <<: *nats-worker
    ports: ["127.0.0.1:8082:8080"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    configs:
      - {source: viewer-token, target: /run/weir/viewer-token}
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/weir.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]

  kafka:
    image: apache/kafka:4.1.0
    profiles: [kafka]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes:
      - kafka:/var/lib/kafka/data

  kafka-traffic:
    <<: *weir
    profiles: [kafka]
    command: [demo, traffic, --listen, ":9000"]
    environment: *kafka-source
    depends_on: [kafka]

  kafka-worker-1:
    <<: *kafka-worker
    ports: ["127.0.0.1:8090:8080"]
  kafka-worker-2:
    <<: *kafka-worker
    ports: ["127.0.0.1:8091:8080"]
  kafka-worker-3:
    <<: *kafka-worker
    ports: ["127.0.0.1:8092:8080"]

configs:
  viewer-token:
    content: *viewer-token

volumes:
  postgres:
  nats:
  kafka:
