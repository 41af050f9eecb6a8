# shellcheck shell=bash
# Kernels, long ranges, independent streams, graph replay and failures. The small
# buffers make the ranges wrap around the slots, and take several reduction passes.
for route in staged peer; do
	gorun -np 3 --backend sdma --share-devices --backend-opt route=$route --backend-opt chunk=32K --backend-opt scratch=1M \
		bin/sdma-scenarios bits long free streams crowd graph abort disagree
done
