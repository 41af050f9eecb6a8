# The Go tests. Other files add the programs that tests start to test-programs.

.PHONY: test-programs test test-race test-long
test-programs: all

# Many tests wait for processes, so more packages run at once than there are cores. The linter runs go vet's checks.
GO_TEST = GORUN_TEST_PREBUILT=1 $(GO) test -count=1 -timeout 30m -vet=off -p $$(($$(nproc) + 1))

# These spend their time importing PyTorch or in a vendor's compiler, and other tests cover most of what they do.
TEST_SKIP = ^TestPrograms/gloo_restarts|^TestTheWheel/overlap|^TestTorch$$/^(ports|restart)|^TestGloo$$/^cycle|RealHIPRTC

test: test-programs
	$(GO_TEST) -skip '$(TEST_SKIP)' ./...

# Under go test -race the tests start this gorun. It finds the plugins of bin/.
build/race/bin/gorun: FORCE
	$(GO_BUILD) -race -o $@ ./cmd/gorun
	mkdir -p build/race/libexec && ln -sfn ../../../bin build/race/libexec/gorun

# What is left out uses nothing of package sync, or drives programs other than gorun, in which the detector would see nothing.
RACE_TREES = ./cmd/gorun/... ./ccl/... ./launcher/... ./plugins/... ./internal/agentapi/... ./internal/plugin/... \
	./internal/device/... ./internal/process ./ipc/...
RACE_PACKAGES = ./test/cluster ./test/launch ./test/mpi ./test/shell ./cmd/gorun ./ccl/schedule \
	$(shell $(GO) list -f '{{.ImportPath}} {{.Imports}}' $(RACE_TREES) | awk '/[[ ]sync/ { print $$1 }')
# These are slow, and take gorun along paths that other tests take too.
RACE_SKIP = ^Test(Torch|Debuggers|MPICH4|OpenMPI4|MPI4Py|Stress512Ranks|Schedulers|Placement|Programs|MPI|Vendors)$$|$(RACE_SKIP_UNITS)
RACE_SKIP_UNITS = SerialReference$$|DoNotAllocate$$|^TestRealTorch

test-race: test-programs build/race/bin/gorun
	$(GO_TEST) -race -skip '$(RACE_SKIP)' $(RACE_PACKAGES)

# Whole cross products and all random rounds, where the other targets take samples.
test-long: export GORUN_TEST_LONG = 1
test-long:
	$(MAKE) -j1 test test-race TEST_SKIP= RACE_SKIP=
	$(MAKE) test-install
	CGO_ENABLED=0 GOARCH=arm64 $(GO) build -o /dev/null ./cmd/gorun
