# The benchmark of restarts.

.PHONY: bench-restart
bench-restart: bin/gorun
	$(PYTHON) bench/restart/restart.py --gorun bin/gorun $(RESTART_FLAGS)

GPU_CHECK_FILES += bench/restart
