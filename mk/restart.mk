# The benchmark of restarts. Its scripts need only bin/gorun and PyTorch, so they also run on a GPU machine.

.PHONY: bench-restart
bench-restart: bin/gorun
	$(PYTHON) bench/restart/restart.py --gorun bin/gorun $(RESTART_FLAGS)
