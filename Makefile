# gorun's build. Each file in mk/ adds the targets of one part.

GO ?= go
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
GO_LDFLAGS = -s -w -X github.com/gorun-hpc/gorun/internal/version.Version=$(VERSION)
GO_BUILD = $(GO) build -ldflags '$(GO_LDFLAGS)'
# Programs, tests and the linter all use these, and so share compiled packages.
# Two tags leave out unused parts of libraries.
GO_TAGS = urfave_cli_no_docs,grpcnotrace$(if $(HAVE_PMIX),$(COMMA)pmix)
COMMA = ,
STRICT_CFLAGS = -O2 -Wall -Wextra -Werror

# Programs without cgo are static and need no C library on the nodes.
PURE_PLUGINS = shm
CGO_PLUGINS = $(filter-out $(PURE_PLUGINS) pmix,$(patsubst cmd/gorun-plugin-%,%,$(wildcard cmd/gorun-plugin-*)))
EXAMPLES = $(filter-out plugin,$(patsubst examples/%/main.go,%,$(wildcard examples/*/main.go)))
CGO_EXAMPLES =

.PHONY: all demo lint clean FORCE
all: bin/gorun bin/gorun-etcd $(addprefix bin/gorun-plugin-,$(PURE_PLUGINS) $(CGO_PLUGINS)) $(addprefix bin/examples/,$(EXAMPLES))

include $(wildcard mk/*.mk)

export GOFLAGS := $(shell $(GO) env GOFLAGS) -trimpath -tags=$(GO_TAGS)

# go build knows what is out of date, so it is always asked.
bin/gorun: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./cmd/gorun

bin/gorun-etcd: FORCE
	CGO_ENABLED=0 $(GO_BUILD) -o $@ ./cmd/gorun-etcd

bin/gorun-plugin-%: FORCE
	CGO_ENABLED=$(if $(filter $*,$(PURE_PLUGINS)),0,1) $(GO_BUILD) -o $@ ./cmd/gorun-plugin-$*
	$(foreach needs,$(wildcard cmd/gorun-plugin-$*/needs),cp $(needs) $@.needs)

bin/examples/%: FORCE
	CGO_ENABLED=$(if $(filter $*,$(CGO_EXAMPLES)),1,0) $(GO_BUILD) -o $@ ./examples/$*

demo: all
	bin/gorun -np 8 bin/examples/allreduce

clean:
	rm -rf bin dist include lib $(filter-out build/peers,$(wildcard build/*))
