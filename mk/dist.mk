# make install and make dist. gorun finds its plugins in ../libexec/gorun, and
# every link is relative, so the tree works wherever it is put.

PREFIX ?= /usr/local
DIST_NAME = gorun-$(VERSION)-linux-$(shell $(GO) env GOARCH)
DIST_PLUGINS = $(addprefix bin/gorun-plugin-,$(PURE_PLUGINS) $(CGO_PLUGINS) $(if $(HAVE_PMIX),pmix)) $(NCCL_PROBE) bin/gorun-etcd
# The man page and the completions come from gorun itself, built for this machine even when cross-compiling.
DIST_GORUN = build/dist/gorun

$(DIST_GORUN): FORCE
	GOARCH= CGO_ENABLED=0 $(GO_BUILD) -o $@ ./cmd/gorun

# The folder reaches the shell as a variable, so that it may hold any character.
install: export DIST_ROOT = $(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))
dist: export DIST_ROOT = build/dist/$(DIST_NAME)

# What gorun plugin new copies, and what the module that it writes is built against.
PLUGIN_SOURCE = go.mod go.sum $$(find examples/plugin -name 'go.*' -o -name '*.go') \
	$$(find bindings/capi ccl env internal ipc launcher plugins \( -name testdata -o -name testutil -o -name '*_test.go' \) -prune -o -type f -print)

# lib/ and include/ hold the C library, its pkg-config file and its header.
define INSTALL_TREE
install -D -t "$$DIST_ROOT/bin" bin/gorun
install -D -t "$$DIST_ROOT/libexec/gorun" $(DIST_PLUGINS) bin/gorun-bench
install -m 644 -t "$$DIST_ROOT/libexec/gorun" bin/*.needs
install -D -t "$$DIST_ROOT/libexec/gorun/examples" $(addprefix bin/examples/,$(EXAMPLES))
install -d "$$DIST_ROOT/libexec/gorun/compat"
for name in torchrun mpirun mpiexec; do ln -sf ../../../bin/gorun "$$DIST_ROOT/libexec/gorun/compat/$$name" || exit; done
for file in $$(find lib include -type f 2>/dev/null); do install -D -m 644 "$$file" "$$DIST_ROOT/$$file" || exit; done
for link in $$(find lib -type l 2>/dev/null); do cp -Pf "$$link" "$$DIST_ROOT/$$link" || exit; done
for file in $(wildcard README.md CHANGELOG.md CONTRIBUTING.md LICENSE) $$(find docs -type f); do install -D -m 644 "$$file" "$$DIST_ROOT/share/doc/gorun/$$file" || exit; done
rm -rf "$$DIST_ROOT/share/gorun/source" && install -d "$$DIST_ROOT/share/gorun/source"
cp --parents --no-preserve=mode -t "$$DIST_ROOT/share/gorun/source" $(PLUGIN_SOURCE) && chmod -R a+rX "$$DIST_ROOT/share/gorun"
$(DIST_GORUN) man-page >build/dist/gorun.1
for shell in bash zsh fish; do $(DIST_GORUN) --print-completion $$shell >build/dist/completion.$$shell || exit; done
install -D -m 644 build/dist/gorun.1 "$$DIST_ROOT/share/man/man1/gorun.1"
install -D -m 644 build/dist/completion.bash "$$DIST_ROOT/share/bash-completion/completions/gorun"
install -D -m 644 build/dist/completion.zsh "$$DIST_ROOT/share/zsh/site-functions/_gorun"
install -D -m 644 build/dist/completion.fish "$$DIST_ROOT/share/fish/vendor_completions.d/gorun.fish"
endef

.PHONY: install dist test-dist test-install
install: all $(DIST_GORUN)
	$(INSTALL_TREE)

dist: all $(DIST_GORUN)
	rm -rf "$$DIST_ROOT"
	$(INSTALL_TREE)
	mkdir -p dist
	tar -C build/dist --owner=0 --group=0 --sort=name -czf dist/$(DIST_NAME).tar.gz $(DIST_NAME)
	rm -rf "$$DIST_ROOT"

test-dist: dist
	test/dist.sh dist/$(DIST_NAME).tar.gz

test-install: dist
	$(MAKE) wheel
	test/install.sh dist/$(DIST_NAME).tar.gz "$$(ls -t dist/gorun-*.whl | head -n 1)"
