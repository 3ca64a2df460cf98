# A fleet on one host, without TLS. Only NATS and the gateway are published, and only on the loopback address.
# The passwords go into URLs as they are, so keep them to letters and digits: openssl rand -hex 24
name: quorate

x-settings: &settings
  QUORATE_NATS_URL: nats://quorate:${NATS_PASSWORD:?}@nats:4222
  QUORATE_NATS_MONITOR_URL: http://nats:8222
  QUORATE_REDIS_URL: redis://:${REDIS_PASSWORD:?}@redis:6379

# There is no depends_on, since a service waits for the servers that it needs.
x-service: &service
  image: quorate:0.1.0
  pull_policy: never
  environment: *settings
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  # Above the `drain` setting.
  stop_grace_period: 40s
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:8080/ready"]
    interval: 10s

services:
  gateway:
    <<: *service
    # The other services use the image that is built here.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [serve, gateway]
    # The API answers only once there is a key:
    #   docker compose -f deploy/compose.yaml exec gateway quorate keys create "$USER" --scope admin
    ports: ["127.0.0.1:8080:8080"]
    environment:
      <<: *settings
      # A job's reply is taken only if this lists its callback's `secret_env`. Add that variable here too.
      QUORATE_SECRETS:

  worker:
    <<: *service
    command: [serve, worker]
    deploy:
      replicas: 2
    environment:
      <<: *settings
      # Passed on if they are set.
      QUORATE_MODEL:
      QUORATE_MODEL_BASE_URL:
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
      GEMINI_API_KEY:
      # Tools get only the variables that this lists, such as PAYMENTS_TOKEN@payments.example.com. Add those here too.
      QUORATE_SECRETS:

  coordinator:
    <<: *service
    command: [serve, coordinator]

  ledger:
    <<: *service
    command: [serve, ledger]
    environment:
      <<: *settings
      QUORATE_DATABASE_URL: postgres://quorate:${POSTGRES_PASSWORD:?}@postgres/quorate

  nats:
    image: nats:2.14
    command: [--config, /etc/nats/base.conf]
    environment:
      # The inner quotes are for NATS, which would read some passwords as numbers.
      NATS_PASSWORD: '"${NATS_PASSWORD:?}"'
      NATS_APP_PASSWORD: '"${NATS_APP_PASSWORD:?}"'
      NATS_MAX_FILE: "-1"
    ports: ["127.0.0.1:4222:4222"]
    volumes:
      - ./nats/base.conf:/etc/nats/base.conf:ro
      - nats:/var/lib/nats
    restart: unless-stopped

  redis:
    image: redis:7
    # redis/redis.conf says why it stores nothing.
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?}", --maxmemory-policy, noeviction, --save, ""]
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: quorate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped

volumes:
  nats:
  postgres:
