# The launcher's stress test and its benchmark.

STRESS_LAUNCHES ?= 1000

.PHONY: stress bench-launch
stress: bin/gorun
	GORUN_TEST_PREBUILT=1 $(GO) test -count=1 -timeout 1h -v ./test/launch -run Stress -launches $(STRESS_LAUNCHES)

bench-launch: bin/gorun
	CGO_ENABLED=0 $(GO_BUILD) -o build/bench-launch ./bench/launch
	build/bench-launch -json build/bench-launch.json $(BENCH_FLAGS)
