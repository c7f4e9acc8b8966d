# A paceline configuration. Check it with: worker check --config THIS_FILE
# For completion in an editor, run "worker schema > paceline.schema.json" and keep the next line.
# yaml-language-server: $schema=paceline.schema.json

# Where the workers share the quota. "memory" is right for one worker only.
store: memory
# store: redis://127.0.0.1:6379

# The status page, /metrics, /healthz and /readyz.
admin: 127.0.0.1:9090

upstreams:
  api:
    url: https://api.example.com
    # headers: {Authorization: "Bearer ${API_TOKEN}"}
    timeout: 10s
    limits:                                   # all of them apply
      - rate: 100/s                           # at most 100 in any second, evenly spaced
      # - {rate: 5/s, per: tenant}
      # - {daily: 250000, zone: America/New_York}
      # - concurrency: 20

pipelines:
  events:                                     # part of every idempotency token: do not rename it
    from: {file: events.jsonl}
    # from: {sqs: {queue: "https://sqs.eu-west-1.amazonaws.com/123456789012/events"}}
    # from: {kafka: {brokers: ["127.0.0.1:9092"], topic: events, group: paceline}}
    to: api
    request: {method: POST, path: /events}    # fields work here too: "/contacts/{{body.id}}"
    # tenant: body.account
    # order_by: body.id
    dead_letter: {file: dead.jsonl}
    # results: {file: replies.jsonl}
