# The operation suite. It links no vendor backend, so those run as plugins.
build/opsuite: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./test/opsuite

CGO_EXAMPLES += fsdp
GPU_CHECK_FILES += bin/examples/fsdp

build/timeline: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./bench/timeline

test-programs: build/opsuite build/timeline

all: bin/gorun-bench
bin/gorun-bench: FORCE
	CGO_ENABLED=1 $(GO_BUILD) -o $@ ./cmd/gorun-bench
GPU_CHECK_FILES += bin/gorun-bench
