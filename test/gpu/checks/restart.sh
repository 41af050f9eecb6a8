# shellcheck shell=bash
# The time from a rank's death to the next step: cold, warm and under torchrun. It ends 5 s after BUDGET at the latest.
python3 -c 'import importlib.util as u; exit(not u.find_spec("torch"))' || exit 77
python3 bin/restart/restart.py --gorun gorun --device "${DEVICE:-cuda}" --rounds "${ROUNDS:-3}" --budget "${BUDGET:-62}"
