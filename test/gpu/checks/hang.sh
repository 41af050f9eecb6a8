# shellcheck shell=bash
# gorun names the rank and the line of each fault of test/hang, with three ranks over NCCL.
python3 -c 'import torch' || exit 77
hang.test -nccl -test.run TestNCCL -test.v -test.parallel $(($(nproc) / 2))
