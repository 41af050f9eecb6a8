# Start-up time and coordinator memory from 8 to 64 agents. SCALE_FLAGS goes to bench/scale.

.PHONY: bench-scale bench-scale-ssh

build/bench/scale: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./bench/scale

bench-scale: bin/gorun build/bench/scale
	build/bench/scale $(SCALE_FLAGS)

# The same through real sshd on 64 nodes made of namespaces, which needs root.
bench-scale-ssh: bin/gorun build/bench/scale
	test/bed/bed --nodes 64 --no-slurm build/bench/scale -rsh ssh $(SCALE_FLAGS)
