# shellcheck shell=bash
# The conformance suite, on both routes.
for route in staged peer; do
	for ranks in 2 4; do
		gorun plugin check -np "$ranks" --share-devices --backend-opt route=$route bin/gorun-plugin-sdma
	done
done
