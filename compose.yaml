# See docs/deployment.md. Set POSTGRES_PASSWORD and SLIDES, for example in a file called .env beside this one.
name: coverslip

x-coverslip: &coverslip
  build: { context: ., target: cpu }
  init: true
  restart: unless-stopped
  environment:
    COVERSLIP_DATABASE_URL: postgresql://coverslip@database/coverslip
    PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    COVERSLIP_REDIS_URL: redis://redis/0
    COVERSLIP_IMPORT_ROOTS: /slides
    FORWARDED_ALLOW_IPS: "*" # the port is open only to a proxy on this machine
    # Passed on if they are set.
    COVERSLIP_URL:
    COVERSLIP_TIME_ZONE:
    COVERSLIP_IDLE_MINUTES:
    COVERSLIP_OIDC_ISSUER:
    COVERSLIP_OIDC_CLIENT_ID:
    COVERSLIP_OIDC_CLIENT_SECRET:
    HF_TOKEN:
    HF_HUB_OFFLINE:
  volumes:
    - data:/data
    - ${SLIDES:?Name the folder that holds the slides}:/slides:ro
  depends_on:
    database: { condition: service_healthy }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *coverslip
  command: [worker]
  shm_size: 8gb
  healthcheck:
    test: [CMD, coverslip, worker, --check]
    interval: 1m
    start_period: 2m

services:
  web:
    <<: *coverslip
    command: [serve, --host, 0.0.0.0, --no-worker, --processes, "4"]
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *worker
    profiles: [cpu]

  # For each further GPU, copy this service and change its id.
  worker-gpu:
    <<: *worker
    profiles: [gpu]
    build: { context: ., target: cuda }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["0"], capabilities: [gpu] }]

  database:
    image: postgres:15
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: coverslip
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
      POSTGRES_INITDB_ARGS: --locale=C.UTF-8
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, coverslip]
      interval: 5s

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  data:
  database:
