// Package docs holds only the test that keeps the manual's snippets, configurations and links true.
package docs
