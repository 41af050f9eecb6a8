# The vendor libraries' test doubles, and the checks for a machine with a GPU.

DOUBLES = build/doubles
DOUBLES_SRC = internal/doubles/c
DOUBLES_HEADERS = $(wildcard $(DOUBLES_SRC)/*.h) internal/dl/table.h internal/gpu/api.h plugins/nccl/api.h plugins/hccl/api.h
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
$(DOUBLES)/libhccl.so: $(DOUBLES_SRC)/hccl.c $(DOUBLES_FABRIC) $(DOUBLES)/libascendcl.so
	$(DOUBLES_LINK)

$(DOUBLES)/built: $(addprefix $(DOUBLES)/,libnccl.so.2 librccl.so libhccl.so libhiprtc.so)
	touch $@

test test-race: $(DOUBLES)/built
