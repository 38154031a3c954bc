# A fleet on one machine. docs/deployment.md says how to make the .env file that it needs.
name: pipebeat

x-environment: &environment
  PIPEBEAT_DATABASE_URL: postgresql://pipebeat:${POSTGRES_PASSWORD:?Set it in .env}@postgres:5432/pipebeat
  PIPEBEAT_REDIS_URL: redis://:${REDIS_PASSWORD:?Set it in .env}@redis:6379/0
  PIPEBEAT_SECRET_KEY: ${PIPEBEAT_SECRET_KEY:?Set it in .env}
  PIPEBEAT_URL: ${PIPEBEAT_URL:-http://127.0.0.1:8000}

x-pipebeat: &pipebeat
  build: .
  init: true
  restart: unless-stopped
  # For further PIPEBEAT_* settings.
  env_file:
    - path: settings.env
      required: false
  environment: *environment
  volumes:
    - home:/var/lib/pipebeat
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-checks: &checks
  interval: 30s
  timeout: 15s
  start_period: 30s

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    command: [postgres, -c, max_connections=300, -c, shared_buffers=256MB, -c, autovacuum_naptime=10s]
    shm_size: 256mb
    environment:
      POSTGRES_USER: pipebeat
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, because the server that sets up a new volume listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pipebeat]
      interval: 5s
      start_period: 60s

  # No volume: PostgreSQL is the only record.
  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?Set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Set it in .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  migrate:
    <<: *pipebeat
    command: [migrate]
    restart: "no"
    environment:
      <<: *environment
      # Required, because an invented one would be printed into the container's log.
      PIPEBEAT_ADMIN_PASSWORD: ${PIPEBEAT_ADMIN_PASSWORD:?Set it in .env}
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *pipebeat
    command: [web, --host, 0.0.0.0, --port, "8000", --processes, "2"]
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 15s
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health/live')"]

  beat:
    <<: *pipebeat
    command: [beat]
    deploy:
      replicas: 2
    healthcheck:
      <<: *checks
      test: [CMD, pipebeat, alive, beat]

  worker:
    <<: *pipebeat
    command: [worker, --concurrency, "4"]
    deploy:
      replicas: 2
    # A worker that is told to stop finishes its runs first. Set this above your longest run.
    stop_grace_period: 1h
    healthcheck:
      <<: *checks
      test: [CMD, pipebeat, alive, worker]

volumes:
  postgres:
  home:
