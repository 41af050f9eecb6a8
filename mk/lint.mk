# Linters and the race detector. .ci/install-peers installs the tools.

PEERS = $(or $(GORUN_PEERS),$(CURDIR)/build/peers)
SOURCES = git ls-files --cached --others --exclude-standard
GO_TAGS = $(if $(HAVE_PMIX),pmix)
GO_MODULES = $(dir $(shell $(SOURCES) '*go.mod'))

.PHONY: lint-go lint-shell lint-python
lint: lint-go lint-shell lint-python

# The linter's cache names files by path, so one shared with another checkout gives false findings.
lint-go:
	for module in $(GO_MODULES); do (cd $$module && export CGO_LDFLAGS_ALLOW='-Wl,.*' GOLANGCI_LINT_CACHE='$(CURDIR)/build/golangci' && \
		$(GO) mod tidy -diff && $(GO) vet -tags '$(GO_TAGS)' ./... && \
		$(PEERS)/lint/bin/golangci-lint run --build-tags '$(GO_TAGS)' ./...) || exit; done
	CGO_ENABLED=0 GOARCH=arm64 $(GO) build ./cmd/gorun ./ccl/... ./plugins/shm/...

lint-shell:
	git grep -lE --untracked '^(#!/bin/(ba)?sh|#!/usr/bin/env bash|# shellcheck shell=)' -- ':!*.go' ':!*.md' ':!*.txt*' ':!*.py' | xargs shellcheck -x

lint-python:
	$(PEERS)/torch/bin/ruff check .
	$(PEERS)/torch/bin/ruff format --check --quiet $$($(SOURCES) '*.py')

# The tests below test/ drive built programs, in which the detector would see nothing.
test-race: all
	GORUN_TEST_PREBUILT=1 $(GO) test -race -short -count=1 -timeout 15m $$($(GO) list ./... | grep -v '/test/\|/bench/')
