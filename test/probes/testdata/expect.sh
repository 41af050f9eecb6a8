#!/bin/bash
# usage: expect.sh FAULT PATTERN...
# Waits until one status of the job in the file id matches all the patterns, prints it, and creates go-FAULT.
fault=$1
shift
while ((SECONDS < ${EXPECT_SECONDS:-180})); do
	sleep 0.2
	[ -s id ] || continue
	status=$(gorun status "$(<id)") || break
	for pattern; do
		grep -Eq -- "$pattern" <<<"$status" || continue 2
	done
	echo "$status"
	touch "go-$fault"
	exit
done
printf '%s: the status never matched; it was last:\n%s\n' "$fault" "$status" >&2
exit 1
