# Prompts from a file through an LLM API, with the answers kept. Stop the run at any time, and run it again to resume.
#
#   worker run --config paceline.yaml
upstreams:
  llm:
    url: ${LLM_URL:-https://api.openai.com/v1}
    headers: {Authorization: "Bearer ${LLM_API_KEY}"}
    preset: openai
    timeout: 2m
    limits:
      - rate: 500/min
      - rate: 200k/min
        unit: tokens
        cost: len(body.prompt)/4 + 300
        settle: reply.usage.total_tokens
pipelines:
  prompts:
    from: {file: prompts.jsonl}
    to: llm
    request:
      path: /chat/completions
      body:
        model: ${LLM_MODEL}
        max_completion_tokens: 300
        messages: [{role: user, content: "{{body.prompt}}"}]
    results: {file: answers.jsonl}
