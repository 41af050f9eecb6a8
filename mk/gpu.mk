# The vendor libraries' test doubles, and the checks for a machine with a GPU.

DOUBLES = build/doubles
DOUBLES_SRC = internal/testutil/fakevendor/c
DOUBLES_HEADERS = $(wildcard $(DOUBLES_SRC)/*.h $(DOUBLES_SRC)/cann/*/*.h) internal/device/dlopen/table.h internal/device/cudahip/api.h plugins/ncclkit/api.h
DOUBLES_DEVICE = $(addprefix $(DOUBLES_SRC)/,settings.c memory.c stream.c)
DOUBLES_FABRIC = $(addprefix $(DOUBLES_SRC)/,fabric.c arithmetic.c)
DOUBLES_LINK = mkdir -p $(@D) && $(CC) $(STRICT_CFLAGS) -g -D_GNU_SOURCE -shared -fPIC -pthread \
	-Wl,-soname,$(@F) -Wl,-rpath,'$$ORIGIN' -Wl,-z,defs -o $@ $(filter-out %.h,$^) -ldl -lm

$(DOUBLES)/libcuda.so.1: $(DOUBLES_SRC)/gpu.c $(DOUBLES_DEVICE) $(DOUBLES_HEADERS)
	$(DOUBLES_LINK)
$(DOUBLES)/libamdhip64.so: $(DOUBLES_SRC)/gpu.c $(DOUBLES_DEVICE) $(DOUBLES_HEADERS)
	$(DOUBLES_LINK) -DHIP
$(DOUBLES)/libhiprtc.so: $(DOUBLES_SRC)/hiprtc.c $(DOUBLES_HEADERS)
	$(DOUBLES_LINK)
$(DOUBLES)/libascendcl.so: $(DOUBLES_SRC)/ascendcl.c $(DOUBLES_DEVICE) $(DOUBLES_HEADERS)
	$(DOUBLES_LINK)
$(DOUBLES)/libnccl.so.2: $(DOUBLES_SRC)/nccl.c $(DOUBLES_FABRIC) $(DOUBLES)/libcuda.so.1
	$(DOUBLES_LINK)
$(DOUBLES)/librccl.so: $(DOUBLES_SRC)/nccl.c $(DOUBLES_FABRIC) $(DOUBLES)/libamdhip64.so
	$(DOUBLES_LINK)
$(DOUBLES)/librelative.so: $(DOUBLES_SRC)/relative.c $(DOUBLES)/libnccl.so.2 $(DOUBLES)/libcuda.so.1
	$(DOUBLES_LINK)
$(DOUBLES)/libhccl.so: $(DOUBLES_SRC)/hccl.c $(DOUBLES_FABRIC) $(DOUBLES)/libascendcl.so
	$(DOUBLES_LINK)

$(DOUBLES)/built: $(addprefix $(DOUBLES)/,libnccl.so.2 librccl.so librelative.so libhccl.so libhiprtc.so)
	touch $@

test-programs: $(DOUBLES)/built

# Programs that link the backends, and so can run them inside the rank.
build/gpu/opsuite: FORCE
	CGO_ENABLED=1 $(GO_BUILD) -o $@ ./test/opsuite
build/gpu/interop: FORCE
	CGO_ENABLED=1 $(GO_BUILD) -o $@ ./test/gpu/interop
build/gpu/gpu-overhead: FORCE
	CGO_ENABLED=1 $(GO_BUILD) -o $@ ./bench/gpu-overhead
build/gpu/gpu-overhead-plain: bench/gpu-overhead/plain/plain.c $(DOUBLES_HEADERS)
	mkdir -p $(@D)
	$(CC) $(STRICT_CFLAGS) -o $@ $< -ldl

# A module of its own outside the checkout, as a vendor gets it.
build/gpu/gorun-plugin-kit: bin/gorun
	module=$$(mktemp -d) && trap 'rm -rf "$$module"' EXIT && bin/gorun plugin new --kit kit "$$module" >/dev/null && \
		cd "$$module" && CGO_ENABLED=1 $(GO_BUILD) -o $(abspath $@) .

test-programs: build/gpu/opsuite build/gpu/interop build/gpu/gorun-plugin-kit

# Other parts add to these: GPU_CHECK_FILES go to the folder's bin/, GPU_CHECK_EXAMPLES to bin/examples/.
GPU_CHECK_FILES += bin/gorun bin/gorun-plugin-nccl test/gpu/torch_nccl.py \
	$(addprefix build/gpu/,opsuite interop gpu-overhead gpu-overhead-plain gorun-plugin-kit)
GPU_CHECK_EXAMPLES += bin/examples/allreduce

# The lists are complete only once every file in mk/ has been read, hence the second make.
.PHONY: gpu-check
gpu-check:
	$(MAKE) $(GPU_CHECK_FILES) $(GPU_CHECK_EXAMPLES)
	rm -rf build/gpu-check
	mkdir -p build/gpu-check/bin/examples
	cp -r test/gpu/run.sh test/gpu/checks build/gpu-check
	cp -r $(GPU_CHECK_FILES) build/gpu-check/bin
	cp $(GPU_CHECK_EXAMPLES) build/gpu-check/bin/examples
	@echo "Run build/gpu-check/run.sh on a machine with a GPU; the folder needs no Go."
