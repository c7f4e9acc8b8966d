# The configuration that compose.yaml and kubernetes.yaml mount.
store: ${STORE_URL}
admin: ":9090"
upstreams:
  api:
    url: ${API_URL}
    headers: {Authorization: "Bearer ${API_TOKEN}"}
    timeout: 10s
    limits:
      - rate: 100/s
pipelines:
  events:
    from: {sqs: {queue: "${QUEUE_URL}"}}   # its redrive policy names the place for dead letters
    to: api
