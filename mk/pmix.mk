# The PMIx server for Open MPI programs. It links OpenPMIx, so it is built only
# where pkg-config finds that, and its Go files carry the build tag pmix.

PKG_CONFIG ?= pkg-config
HAVE_PMIX := $(shell $(PKG_CONFIG) --atleast-version=4.1 pmix 2>/dev/null && echo yes)
PMIX_NOTE = gorun-plugin-pmix, which Open MPI programs need, is left out: \
	install pkg-config and the headers of OpenPMIx 4.1 or later (Debian: libpmix-dev)

.PHONY: note-no-pmix
note-no-pmix:
	@echo 'note: $(PMIX_NOTE)' >&2

ifdef HAVE_PMIX
all: bin/gorun-plugin-pmix
# Debian's pmix.pc splits -rpath over two -Wl words, which cgo's check of flags does not expect.
export CGO_LDFLAGS_ALLOW = -Wl,.*
else
all: note-no-pmix
bin/gorun-plugin-pmix: note-no-pmix
	@false
endif
