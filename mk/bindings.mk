# The C library and the Python package.

PYTHON ?= $(PEERS)/torch/bin/python
C_LIBRARY = lib/libgorun.so include/gorun.h lib/pkgconfig/gorun.pc

all: $(C_LIBRARY) lib/libgorun-python.so bin/examples/allreduce-c

# go build also writes a header of its own, which is not the one to ship.
lib/libgorun.so: FORCE
	CGO_ENABLED=1 $(GO) build -buildmode=c-shared -o build/libgorun/libgorun.so \
		-ldflags '$(GO_LDFLAGS) -extldflags "-Wl,-soname,libgorun.so -Wl,--version-script=$(CURDIR)/bindings/libgorun/exports.map"' ./bindings/libgorun
	cmp -s build/libgorun/libgorun.so $@ || install -D build/libgorun/libgorun.so $@

# It needs no header of Python's or PyTorch's. -fexceptions lets PyTorch's errors pass through it.
lib/libgorun-python.so: $(wildcard bindings/python/native/*) bindings/capi/gorun.h
	mkdir -p $(@D)
	$(CC) $(STRICT_CFLAGS) -s -shared -fPIC -fexceptions -fvisibility=hidden -pthread -Ibindings/capi \
		-o $@ $(filter %.c,$^) -ldl

include/gorun.h: bindings/capi/gorun.h
	install -D -m 644 $< $@

lib/pkgconfig/gorun.pc: bindings/libgorun/gorun.pc
	install -D -m 644 $< $@

C_PROGRAM = mkdir -p $(@D) && $(CC) $(STRICT_CFLAGS) -Iinclude -o $@ $< -Llib -lgorun -Wl,-rpath,'$$ORIGIN/../../lib'

bin/examples/allreduce-c: examples/c/allreduce.c $(C_LIBRARY)
	$(C_PROGRAM)

build/bindings/%: test/bindings/testdata/%.c $(C_LIBRARY)
	$(C_PROGRAM) -pthread

# The wheel carries what WHEEL_FILES names; bindings/python/setup.py asks for wheel-files.
WHEEL_FILES = bin/gorun bin/gorun-bench $(DIST_PLUGINS)
.PHONY: wheel wheel-files lint-types
wheel-files:
	$(MAKE) $(WHEEL_FILES) $(C_LIBRARY) lib/libgorun-python.so
	install -D -t "$$GORUN_WHEEL_DIR/bin" $(WHEEL_FILES) bin/*.needs
	install -D -t "$$GORUN_WHEEL_DIR/lib" lib/libgorun.so lib/libgorun-python.so
	install -D -m 644 -t "$$GORUN_WHEEL_DIR/include" include/gorun.h

wheel:
	$(PYTHON) -m pip wheel --quiet --no-build-isolation --no-deps --no-index -w dist bindings/python

lint: lint-types
lint-types:
	cd bindings/python && $(PYTHON) -m mypy

# A copy leaves out what building a wheel has put in the package's folder.
build/gpu/python: lib/libgorun-python.so FORCE
	rm -rf $@ && mkdir -p $@ && cp -r bindings/python/src bindings/python/tests bindings/python/pyproject.toml $@
	install -D -t $@/src/gorun/lib $<

GPU_CHECK_FILES += lib/libgorun.so build/gpu/python examples/python/ddp.py examples/python/overlap.py

build/bench/call: bench/bindings/call.c $(C_LIBRARY)
	$(C_PROGRAM)

# DEEPSPEED is the path of DeepSpeed's built operator, deepspeed_shm_comm.so.
TORCH_RANKS ?= 2
BENCH_TORCH = PYTHONPATH=bindings/python/src GLOO_SOCKET_IFNAME=lo $(PYTHON) -m gorun --nproc-per-node $(TORCH_RANKS) --backend shm

.PHONY: bench-bindings bench-torch
bench-bindings: bin/gorun build/bench/call
	$(PYTHON) bench/bindings/call.py bin/gorun build/bench/call
	$(MAKE) bench-torch

bench-torch: bin/gorun lib/libgorun.so lib/libgorun-python.so
	$(BENCH_TORCH) --bind-to core bench/bindings/process_group.py nothing deepspeed gloo --deepspeed '$(DEEPSPEED)'
	$(BENCH_TORCH) --bind-to none bench/bindings/process_group.py gloo

# PyTorch's own distributed_test.py, which takes minutes.
.PHONY: test-torch
test-torch: bin/gorun lib/libgorun.so lib/libgorun-python.so
	PYTHONPATH=bindings/python/src GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 $(PYTHON) test/bindings/testdata/torch_suite.py

test-programs: build/toy/libgorun.so build/bindings/interface build/bindings/worlds
build/toy/libgorun.so: FORCE
	CGO_ENABLED=1 $(GO) build -C examples/plugin -buildmode=c-shared -o $(CURDIR)/$@ ./libgorun
