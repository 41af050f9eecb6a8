#!/bin/sh
# Runs a rank's program, and leaves the job's ID in the file id.
[ "$GORUN_RANK" != 0 ] || echo "$GORUN_JOB_ID" >id
exec "$@"
