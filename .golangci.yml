version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gocritic, intrange, misspell, nilerr, nolintlint, revive, rowserrcheck, unconvert, unparam, usetesting, wastedassign]
  settings:
    # Imports point one way. Tests may reach across.
    depguard:
      rules:
        leaves:
          files: ["**/tokens/*.go", "**/verdict/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        throttle:
          files: ["**/throttle/**", "!$test"]
          list-mode: lax
          allow: [github.com/paceline-go/paceline/throttle, github.com/paceline-go/paceline/internal/awsclient]
          deny: [{pkg: github.com/paceline-go/paceline, desc: throttle imports nothing else of ours}]
        queue:
          files: ["**/queue/**", "!$test"]
          list-mode: lax
          allow: [github.com/paceline-go/paceline/queue, github.com/paceline-go/paceline/tokens, github.com/paceline-go/paceline/internal/awsclient, github.com/paceline-go/paceline/internal/spans]
          deny: [{pkg: github.com/paceline-go/paceline, desc: queue imports only tokens}]
        upstream:
          files: ["**/upstream/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/paceline-go/paceline/throttle$
            - github.com/paceline-go/paceline/tokens
            - github.com/paceline-go/paceline/upstream
            - github.com/paceline-go/paceline/verdict
          deny: [{pkg: github.com/paceline-go/paceline, desc: "upstream imports only throttle, tokens and verdict"}]
        consumer:
          files: ["**/consumer/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/paceline-go/paceline/consumer
            - github.com/paceline-go/paceline/internal/spans
            - github.com/paceline-go/paceline/queue$
            - github.com/paceline-go/paceline/throttle$
            - github.com/paceline-go/paceline/tokens
            - github.com/paceline-go/paceline/verdict
          deny: [{pkg: github.com/paceline-go/paceline, desc: "consumer imports only queue, throttle, tokens and verdict"}]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
