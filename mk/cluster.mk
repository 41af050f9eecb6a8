# Start-up time and the coordinator's cost, from 8 to 64 agents and from 64 to 1,024 simulated ones.
# SCALE_FLAGS goes to bench/scale.

.PHONY: bench-scale bench-scale-ssh

build/bench/scale: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./bench/scale

# Only a command of this name is used for a tree of logins.
build/bench/simulated/ssh: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./launcher/internal/simulated/ssh

bench-scale: bin/gorun build/bench/scale build/bench/simulated/ssh
	build/bench/scale $(SCALE_FLAGS)
	build/bench/scale -simulated build/bench/simulated/ssh -fewest 64 -most 1024 -ranks 8 $(SCALE_FLAGS)

# The same through real sshd on 64 nodes made of namespaces, which needs root.
bench-scale-ssh: bin/gorun build/bench/scale
	test/bed/bed --nodes 64 --no-slurm build/bench/scale -rsh ssh $(SCALE_FLAGS)
