# shellcheck shell=bash
# The module that gorun plugin new --kit writes: blocking communicators, and a runtime without C code.
export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}
export GORUN_KIT_LIBRARY=${GORUN_NCCL_LIBRARY:-} GORUN_KIT_RUNTIME=${GORUN_CUDA_LIBRARY:-}
gorun plugin check -np 2 --share-devices bin/gorun-plugin-kit
