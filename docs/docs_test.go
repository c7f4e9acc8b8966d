package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/paceline-go/paceline/internal/config"
)

func files(t *testing.T, pattern string) map[string]string {
	found, wanted := map[string]string{}, regexp.MustCompile(pattern)
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && wanted.MatchString(path) {
			var data []byte
			data, err = os.ReadFile(path)
			found[path] = string(data)
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found no %s: %v", pattern, err)
	}
	return found
}

func blocks(page, language string) (all []string) {
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		all = append(all, m[1])
	}
	return all
}

func TestEveryGoSnippetIsPartOfAnExample(t *testing.T) {
	tight := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var compiled []string
	for _, code := range files(t, `examples/.*\.go$`) {
		compiled = append(compiled, tight(code))
	}
	for path, page := range files(t, `\.md$`) {
		for _, snippet := range blocks(page, "go") {
			if !slices.ContainsFunc(compiled, func(code string) bool { return strings.Contains(code, tight(snippet)) }) {
				t.Errorf("%s: no example has\n%s", path, snippet)
			}
		}
	}
}

// whole puts a part of an upstream or of a pipeline in a configuration.
func whole(text string) string {
	const upstream, pipeline = "store: memory\nupstreams:\n  api:\n    <<: {url: 'http://host', limits: [rate: 1/s]}\n", "pipelines:\n  p:\n    <<: {from: {file: f}, to: api}\n"
	indented := regexp.MustCompile(`(?m)^`).ReplaceAllString(text, "    ")
	switch key, _, _ := strings.Cut(text, ":"); {
	case strings.Contains(text, "upstreams:"):
		return text
	case slices.Contains([]string{"from", "request", "batch"}, key):
		return upstream + pipeline + indented
	}
	return upstream + indented
}

func TestEveryConfigurationIsGood(t *testing.T) {
	pages := files(t, `\.md$`)
	for path, text := range files(t, `paceline\.yaml$`) {
		pages[path] = "```yaml\n" + text + "```"
	}
	for path, page := range pages {
		for _, text := range blocks(page, "yaml") {
			for _, m := range regexp.MustCompile(`\$\{(\w+?(URL|BROKERS|))\}`).FindAllStringSubmatch(text, -1) {
				t.Setenv(m[1], map[string]string{"": "secret", "URL": "https://host/1/q", "BROKERS": "host:9092"}[m[2]])
			}
			t.Setenv("REDIS_URL", "redis://host")
			t.Setenv("STORE_URL", "redis://host")
			if _, err := config.Parse(path, []byte(whole(text))); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestEveryKeyIsInTheManual(t *testing.T) {
	var manual strings.Builder
	for _, page := range files(t, `docs/.*\.md$`) {
		manual.WriteString(page)
	}
	for _, m := range regexp.MustCompile(`yaml:"(\w+)"`).FindAllStringSubmatch(files(t, `config/file\.go$`)["../internal/config/file.go"], -1) {
		if !strings.Contains(manual.String(), "`"+m[1]+"`") && !strings.Contains(manual.String(), m[1]+":") {
			t.Errorf("the key %s is not described", m[1])
		}
	}
}

func TestEveryLinkLeadsToAFile(t *testing.T) {
	for path, page := range files(t, `\.md$`) {
		for _, m := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(page, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), m[1])); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
}
