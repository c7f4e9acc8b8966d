# Webhooks from SQS to each customer's own endpoint. One that is down or slow holds up no other.
# Dead letters go to the queue that the redrive policy names. Add a customer, then send SIGHUP.
# Events look like {"customer": "acme", "event": {"type": "invoice.paid"}}.
#
#   worker run --config paceline.yaml
#   worker dlq list --config paceline.yaml webhooks
#   worker dlq redrive --config paceline.yaml webhooks
store: ${REDIS_URL}
upstreams:
  customers:
    timeout: 5s
    idempotency_header: Webhook-Id
    limits:
      - {rate: 10/s, per: tenant}
      - {concurrency: 5, per: tenant}
    plans:
      large: [rate: 100/s]
    tenants:
      acme: {url: "${ACME_URL}", headers: {Authorization: "Bearer ${ACME_TOKEN}"}, plan: large}
      globex: {url: "${GLOBEX_URL}"}
pipelines:
  webhooks:
    from: {sqs: {queue: "${QUEUE_URL}"}}
    to: customers
    tenant: body.customer
    request: {body: "{{body.event}}"}
    max_age: 3 days
