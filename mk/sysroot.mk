# What gorun ships is built against glibc 2.28 where conda-forge's copy of that is at hand, and then runs on RHEL 8.

SYSROOT_ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))
CONDA_SYSROOT = $(PEERS)/sysroot/$(SYSROOT_ARCH)-conda-linux-gnu/sysroot
# What is packed goes to other machines, so it is worth the download.
FETCH_SYSROOT = $(and $(filter dist wheel test-dist test-install,$(MAKECMDGOALS)),$(shell command -v micromamba))
SYSROOT ?= $(if $(FETCH_SYSROOT),$(CONDA_SYSROOT),$(wildcard $(CONDA_SYSROOT)))

$(CONDA_SYSROOT):
	micromamba create -q -y -p $(PEERS)/sysroot -c conda-forge sysroot_linux-$(subst x86_,,$(SYSROOT_ARCH))=2.28

ifneq ($(SYSROOT),)
# Without -B and -L, gcc prefers this machine's libraries. Its libpmix needs a newer glibc, but is not shipped.
SYSROOT_CC := $(CC) --sysroot=$(SYSROOT) -B$(SYSROOT)/usr/lib64 -L$(SYSROOT)/usr/lib64 -Wl,--allow-shlib-undefined
SYSROOT_FILES = $(DIST_PLUGINS) bin/gorun-bench lib/libgorun.so lib/libgorun-python.so $(addprefix bin/examples/,$(EXAMPLES))
$(SYSROOT_FILES): override export CC := $(SYSROOT_CC)
$(SYSROOT_FILES): $(SYSROOT)
else
.PHONY: note-no-sysroot
dist wheel: note-no-sysroot
note-no-sysroot:
	@echo "note: the result needs this machine's glibc: to build for glibc 2.28, install micromamba or set SYSROOT" >&2
endif
