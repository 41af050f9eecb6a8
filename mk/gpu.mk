# The vendor libraries' test doubles, and the checks for a machine with a GPU.

DOUBLES = build/doubles
DOUBLES_SRC = internal/doubles/c
DOUBLES_HEADERS = $(wildcard $(DOUBLES_SRC)/*.h) internal/dl/table.h $(wildcard internal/gpu/api.h plugins/nccl/api.h plugins/hccl/api.h)
DOUBLES_DEVICE = $(addprefix $(DOUBLES_SRC)/,settings.c memory.c stream.c)
DOUBLES_LINK = mkdir -p $(@D) && $(CC) $(STRICT_CFLAGS) -g -D_GNU_SOURCE -shared -fPIC -pthread \
	-Wl,-soname,$(@F) -Wl,-rpath,'$$ORIGIN' -Wl,-z,defs -o $@ $(filter-out %.h,$^) -ldl -lm

$(DOUBLES)/libcuda.so.1: $(DOUBLES_SRC)/gpu.c $(DOUBLES_DEVICE) $(DOUBLES_HEADERS)
	$(DOUBLES_LINK)
$(DOUBLES)/libamdhip64.so: $(DOUBLES_SRC)/gpu.c $(DOUBLES_DEVICE) $(DOUBLES_HEADERS)
	$(DOUBLES_LINK) -DHIP
$(DOUBLES)/libhiprtc.so: $(DOUBLES_SRC)/hiprtc.c $(DOUBLES_HEADERS)
	$(DOUBLES_LINK)

$(DOUBLES)/built: $(addprefix $(DOUBLES)/,libcuda.so.1 libamdhip64.so libhiprtc.so)
	touch $@

test test-race: $(DOUBLES)/built
