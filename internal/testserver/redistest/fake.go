package redistest

import (
	_ "embed"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
)

//go:embed struct.lua
var structLibrary string

// Fake starts a server in the process that speaks Redis's protocol and runs Lua. The caller closes it.
func Fake() (*miniredis.Miniredis, error) {
	fake, err := miniredis.Run()
	if err != nil {
		return nil, err
	}
	var hashes sync.Map // of each script as it is run, by its own
	fake.Server().SetPreHook(func(_ *server.Peer, command string, args ...string) bool {
		if command == "EVAL" && len(args) > 0 { // miniredis has no struct library
			hashes.Store(redis.NewScript(args[0]).Hash(), redis.NewScript(structLibrary+args[0]).Hash())
			args[0] = structLibrary + args[0]
		}
		if command == "EVALSHA" && len(args) > 0 {
			if hash, known := hashes.Load(args[0]); known {
				args[0] = hash.(string)
			}
		}
		return false
	})
	return fake, nil
}
