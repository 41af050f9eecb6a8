# Every comparison with the peers, one after another. Run it on an idle machine.

.PHONY: bench bench-charts
bench:
	$(MAKE) -j1 bench-launch bench-collectives bench-bindings bench-inspect bench-stacks bench-scale bench-map bench-charts
	$(GO) test ./ccl/schedule -run '^$$' -bench Compile
	if [ "$$(id -u)" = 0 ]; then $(MAKE) bench-collectives-nodes; else echo 'note: the two-node comparison is left out: it needs root' >&2; fi

bench-charts:
	$(GO) run ./bench/charts build/bench-launch.json >build/bench/launch.svg
	$(GO) run ./bench/charts build/bench/collectives.json >build/bench/collectives.svg
