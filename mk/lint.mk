# The linters. .ci/install-peers installs the tools.

PEERS = $(or $(GORUN_PEERS),$(CURDIR)/build/peers)
SOURCES = git ls-files --cached --others --exclude-standard
GO_MODULES = $(dir $(shell $(SOURCES) '*go.mod'))

.PHONY: lint-go lint-shell lint-python
lint: lint-go lint-shell lint-python

# The linter's cache names files by path, so one shared with another checkout gives false findings.
LINT_CACHE = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gorun-lint$(CURDIR)

# So does Go's cache under -trimpath, where it keeps what cgo has written for any checkout.
lint-go: export GOFLAGS := $(filter-out -trimpath,$(GOFLAGS))

# golangci-lint includes the checks of go vet. It cannot see what a package links through others: ccl and
# plugins/backend must link no cgo, and gorun no gRPC, which would slow every launch.
lint-go:
	for module in $(GO_MODULES); do (cd $$module && $(GO) mod tidy -diff && \
		GOLANGCI_LINT_CACHE='$(LINT_CACHE)' $(PEERS)/lint/bin/golangci-lint run ./...) || exit; done
	! $(GO) list -deps -f '{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}' ./ccl/... ./plugins/backend | grep .
	! $(GO) list -deps ./cmd/gorun | grep -E 'grpc|protobuf'
	CGO_ENABLED=0 GOARCH=arm64 $(GO) build ./ccl/... ./plugins/shm/... ./internal/process/...

lint-shell:
	git grep -lE --untracked '^(#!/bin/(ba)?sh|#!/usr/bin/env bash|# shellcheck shell=)' -- ':!*.go' ':!*.md' ':!*.txt*' ':!*.py' | xargs shellcheck -x

lint-python:
	$(PEERS)/torch/bin/ruff check .
	$(PEERS)/torch/bin/ruff format --check --quiet $$($(SOURCES) '*.py')
