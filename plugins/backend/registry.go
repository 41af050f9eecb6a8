package backend

import (
	"maps"
	"sync"
)

var (
	registryMu sync.Mutex
	registry   = map[string]Backend{}
)

// Register links a backend into the program, so that it can run inside the
// rank. Call it from the backend package's init. It panics if name is taken.
func Register(name string, b Backend) {
	registryMu.Lock()
	defer registryMu.Unlock()
	if _, taken := registry[name]; taken {
		panic("backend: " + name + " is registered twice")
	}
	registry[name] = b
}

// Registered returns the linked backends by name.
func Registered() map[string]Backend {
	registryMu.Lock()
	defer registryMu.Unlock()
	return maps.Clone(registry)
}
