# The host collectives beside Open MPI, MPICH and Gloo. COLLECTIVES_FLAGS goes to bench/collectives.

.PHONY: bench-collectives bench-collectives-nodes
COLLECTIVES_BENCH = bin/gorun build/bench/collectives build/bench/collectives-worker

build/bench/collectives: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./bench/collectives

build/bench/collectives-worker: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./bench/collectives/worker

bench-collectives: $(COLLECTIVES_BENCH)
	build/bench/collectives -json build/bench/collectives.json $(COLLECTIVES_FLAGS)

# Two nodes made of namespaces on this machine, which needs root.
bench-collectives-nodes: $(COLLECTIVES_BENCH)
	test/bed/bed --no-slurm build/bench/collectives -suites nodes -hosts n1,n2 -interface eth0 -json build/bench/collectives-nodes.json $(COLLECTIVES_FLAGS)
