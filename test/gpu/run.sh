#!/bin/bash
# Runs the checks that need a real GPU. `make gpu-check` puts this script and all
# that it needs in build/gpu-check; copy that folder to the machine.
#
# usage: run.sh [NAME...]
#
# A NAME is a script in checks/ without its suffix, or the start of one, such as
# "nccl". Each script runs in this folder with bin/ on PATH, for at most
# CHECK_TIMEOUT seconds (300). One that exits with 77 counts as skipped.
set -u
cd "$(dirname "$0")" || exit
export PATH="$PWD/bin:$PATH"

scripts=()
for name in "${@:-}"; do
	matches=(checks/"$name"*.sh)
	[ -e "checks/$name.sh" ] && matches=("checks/$name.sh")
	if [ ! -e "${matches[0]}" ]; then
		echo "run.sh: no check is named $name; there are: $(basename -s .sh checks/*.sh | xargs)" >&2
		exit 2
	fi
	scripts+=("${matches[@]}")
done

failed=0
summary=()
for script in "${scripts[@]}"; do
	name=$(basename "$script" .sh)
	echo "== $name"
	start=$SECONDS
	timeout --kill-after=10 "${CHECK_TIMEOUT:-300}" bash -euo pipefail "$script" </dev/null
	case $? in
	0) outcome=ok ;;
	77) outcome=skipped ;;
	124 | 137) outcome="TIMED OUT" failed=1 ;;
	*) outcome=FAILED failed=1 ;;
	esac
	summary+=("$(printf '%-24s %-10s %4d s' "$name" "$outcome" $((SECONDS - start)))")
done
printf '%s\n' "== summary" "${summary[@]}"
exit "$failed"
