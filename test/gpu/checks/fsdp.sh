# shellcheck shell=bash
# The scheduler's gain on staged sdma. The second run leaves fsdp-trace.json for bench/timeline.
fsdp=(-np 2 --backend sdma --backend-opt route=staged --share-devices --placement rank bin/fsdp)
gorun "${fsdp[@]}"
gorun --trace fsdp-trace.json "${fsdp[@]}" -steps 3
