# Contacts from Kafka to a CRM's bulk endpoint, in order for each contact.
# Events look like {"account": "acme", "id": "c-17", "email": "ada@example.com"}.
#
#   worker send --config paceline.yaml contacts < contacts.jsonl
#   worker run --config paceline.yaml
store: ${REDIS_URL}
upstreams:
  crm:
    url: ${CRM_URL}
    headers: {Authorization: "Bearer ${CRM_TOKEN}"}
    zone: America/New_York
    limits:
      - {rate: 100/10s, per: tenant}
      - daily: 250,000
pipelines:
  contacts:
    from: {kafka: {brokers: "${KAFKA_BROKERS}", topic: contacts, group: crm}}
    to: crm
    tenant: body.account
    order_by: body.id
    request:
      path: /accounts/{{tenant}}/contacts/batch
    batch:
      size: 100
      body: {inputs: "{{items}}"}
      results: reply.results
      error: error
    dead_letter: {kafka: {brokers: "${KAFKA_BROKERS}", topic: contacts-dead}}
