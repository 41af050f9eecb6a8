# Seeded faults in the test bed, which needs root. CHAOS_FLAGS may hold -seed N, -replay FAULT, -faults N and -test.v.

.PHONY: chaos
build/chaos.test: FORCE
	CGO_ENABLED=0 $(GO) test -c -vet=off -ldflags '$(GO_LDFLAGS)' -o $@ ./test/chaos

chaos: bin/gorun bin/gorun-etcd build/chaos.test
	cd test/chaos && GORUN_TEST_PREBUILT=1 ../../build/chaos.test -faults 200 $(CHAOS_FLAGS)
