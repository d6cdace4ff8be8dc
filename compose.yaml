# PostgreSQL, a web node and a job node. Put POSTGRES_PASSWORD and any SAYSO_* settings in .env: see docs/deploying.md.
name: sayso

x-node: &node
  build: .
  env_file: .env
  environment:
    SAYSO_DATABASE_URL: postgresql://sayso@database/sayso
    # Not in the URL, where some characters would have to be escaped.
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?Put POSTGRES_PASSWORD in .env}
  volumes:
    - data:/data # The generated secrets, which the nodes share.
  depends_on:
    database: {condition: service_healthy}
  init: true
  restart: unless-stopped
  stop_grace_period: 15s

services:
  web:
    <<: *node
    command: [serve, --host, 0.0.0.0, --no-jobs, --workers, "2"]
    ports: ["127.0.0.1:8000:8000"]

  jobs:
    <<: *node
    command: [jobs]
    healthcheck: {disable: true}

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: sayso
      POSTGRES_PASSWORD: *password
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, sayso]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  data:
  database:
