package config

import _ "embed"

// Starter is a commented configuration to begin with.
//
//go:embed starter.yaml
var Starter string

// Schema is the JSON Schema of a configuration. A test keeps it equal to the types.
//
//go:embed schema.json
var Schema string
