# The suite of hangs in test/hang, for a machine with a GPU, and the benchmark of gorun stacks.

build/gpu/hang.test: FORCE
	CGO_ENABLED=0 $(GO) test -c -ldflags '$(GO_LDFLAGS)' -o $@ ./test/hang

GPU_CHECK_FILES += build/gpu/hang.test

# Its 64 ranks with PyTorch need about 12 GiB of memory.
.PHONY: bench-stacks
bench-stacks: bin/gorun
	$(GO) test ./test/hang -run '^$$' -bench Stacks -benchtime 5x -timeout 30m

test-programs: build/deadlock
build/deadlock: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./test/hang/deadlock
