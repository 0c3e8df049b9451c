# Two nodes on one PostgreSQL:
#   LATCHD_TOKEN=secret POSTGRES_PASSWORD=other docker compose -f deploy/compose-postgres.yaml up --build
# Clients use both:
#   LATCHD_URL=http://localhost:7340,http://localhost:7341
name: latchd-postgres

x-node: &node
  build: ..
  restart: unless-stopped
  depends_on: [postgres]
  environment:
    LATCHD_STORE: postgres://latchd@postgres/latchd
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    LATCHD_TOKEN: ${LATCHD_TOKEN:?choose a token}

services:
  node-1:
    <<: *node
    hostname: node-1
    ports: ["127.0.0.1:7340:7340"]
    volumes: [node-1:/data]
  node-2:
    <<: *node
    hostname: node-2
    ports: ["127.0.0.1:7341:7340"]
    volumes: [node-2:/data]
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: latchd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: [postgres:/var/lib/postgresql/data]

volumes:
  node-1:
  node-2:
  postgres:
