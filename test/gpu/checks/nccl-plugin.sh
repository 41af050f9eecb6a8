# shellcheck shell=bash
# The conformance suite.
for ranks in ${CHECK_RANKS:-2 4}; do
	gorun plugin check -np "$ranks" --share-devices bin/gorun-plugin-nccl
done
