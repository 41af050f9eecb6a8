# The probe that NCCL loads, with its tests and benchmark. The probe for Gloo is Python inside bin/gorun.

NCCL_PROBE = bin/gorun-probe-nccl.so
NCCL_PROBE_SRC = launcher/internal/service/probe/nccl

# NCCL unloads a plugin with the last communicator, while proxy threads may still call it.
all: $(NCCL_PROBE)
$(NCCL_PROBE): $(NCCL_PROBE_SRC)/probe.c $(NCCL_PROBE_SRC)/profiler.h
	mkdir -p $(@D)
	$(CC) $(STRICT_CFLAGS) -s -shared -fPIC -pthread -Wl,-z,nodelete -o $@ $<

test-programs: build/probes/nccl-caller
build/probes/nccl-caller: test/probes/testdata/caller.c $(NCCL_PROBE_SRC)/profiler.h
	mkdir -p $(@D)
	$(CC) $(STRICT_CFLAGS) -I$(NCCL_PROBE_SRC) -o $@ $< -ldl

GPU_CHECK_FILES += $(NCCL_PROBE) $(addprefix test/probes/testdata/,faults.py expect.sh named.sh) bench/inspect/step.py

.PHONY: bench-inspect
bench-inspect: bin/gorun $(NCCL_PROBE)
	for model in perceptron transformer; do \
		GLOO_SOCKET_IFNAME=lo $(PYTHON) bench/inspect/step.py --gorun bin/gorun --model $$model || exit; \
	done
