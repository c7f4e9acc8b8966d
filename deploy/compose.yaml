# Two workers and their Redis. Set the variables below, then: docker compose -f deploy/compose.yaml up --build
services:
  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes: [redis:/data]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s}
  worker:
    build: {context: .., dockerfile: deploy/Dockerfile}
    deploy: {replicas: 2}
    restart: on-failure
    stop_grace_period: 45s   # see kubernetes.yaml
    depends_on: {redis: {condition: service_healthy}}
    volumes: ["./paceline.yaml:/etc/paceline/paceline.yaml:ro"]
    ports: ["127.0.0.1:9090-9091:9090"]
    environment: [STORE_URL=redis://redis:6379, API_URL, API_TOKEN, QUEUE_URL, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN]
volumes:
  redis:
