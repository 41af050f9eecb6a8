# gorun map beside GNU parallel. MAP_FLAGS goes to bench/map.

.PHONY: bench-map

build/bench/map: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./bench/map

bench-map: bin/gorun build/bench/map
	build/bench/map $(MAP_FLAGS)
