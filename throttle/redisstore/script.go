package redisstore

import (
	_ "embed"
	"regexp"
	"strings"
	"sync"
)

var (
	//go:embed names.lua
	namesLua string
	//go:embed load.lua
	loadLua string
	//go:embed meter.lua
	meterLua string
	//go:embed state.lua
	stateLua string
	//go:embed apply.lua
	applyLua string
	//go:embed run.lua
	runLua string
	//go:embed save.lua
	saveLua string
)

// script returns the Lua source, with the numbers of names.lua in place of their names.
var script = sync.OnceValue(func() string {
	numbers := map[string]string{}
	for _, line := range regexp.MustCompile(`(?m)^local (.*) = (.*)$`).FindAllStringSubmatch(namesLua, -1) {
		values := strings.Split(line[2], ", ")
		for i, name := range strings.Split(line[1], ", ") {
			numbers[name] = "(" + values[i] + ")"
		}
	}
	return regexp.MustCompile(`\b[A-Z][A-Z_]*\b`).ReplaceAllStringFunc(loadLua+meterLua+stateLua+applyLua+runLua+saveLua, func(name string) string {
		if number, named := numbers[name]; named {
			return number
		}
		return name
	})
})
