// Package examples holds only the tests of the examples that are a configuration for the worker.
package examples
