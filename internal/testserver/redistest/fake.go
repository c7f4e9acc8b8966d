package redistest

import (
	_ "embed"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

//go:embed struct.lua
var structLibrary string

// Fake starts a server in the process that speaks Redis's protocol and runs Lua. The caller closes it.
func Fake() (*miniredis.Miniredis, error) {
	fake, err := miniredis.Run()
	if err != nil {
		return nil, err
	}
	fake.Server().SetPreHook(func(_ *server.Peer, command string, args ...string) bool {
		if command == "EVAL" && len(args) > 0 { // miniredis has no struct library
			args[0] = structLibrary + args[0]
		}
		return false
	})
	return fake, nil
}
