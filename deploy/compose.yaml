# Two nodes on one Redis:  LATCHD_TOKEN=secret docker compose -f deploy/compose.yaml up --build
# Clients use both:        LATCHD_URL=http://localhost:7340,http://localhost:7341
name: latchd

x-node: &node
  build: ..
  restart: unless-stopped
  depends_on: [redis]
  environment:
    LATCHD_STORE: redis://redis:6379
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
  redis:
    image: redis:7
    restart: unless-stopped
    # The nodes write back what Redis loses. This saves the wait for that when the whole host crashes.
    command: [redis-server, --appendonly, "yes", --appendfsync, always]
    volumes: [redis:/data]

volumes:
  node-1:
  node-2:
  redis:
