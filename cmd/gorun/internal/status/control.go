package status

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// Control has the coordinator of the job that prefix names take an action, and returns the job's ID.
func Control(ctx context.Context, prefix string, action agentapi.Action) (string, error) {
	id, _, err := findJob(prefix)
	if err != nil {
		return "", err
	}
	_, err = control(ctx, id, statusLimit, action)
	if action == agentapi.ActionStop && errors.Is(err, agentapi.ErrDisconnected) { // it ended before it could answer
		return id, nil
	}
	return id, explain(id, err)
}

func control(ctx context.Context, id string, limit time.Duration, action agentapi.Action) (agentapi.Status, error) {
	var status agentapi.Status
	err := askOne(ctx, agentapi.ControlSocket(id), limit, agentapi.TypeControl.Frame(action), &status)
	return status, err
}

// AwaitEnd returns once the job has left this machine.
func AwaitEnd(id string) {
	for !hasEnded(id) {
		time.Sleep(50 * time.Millisecond)
	}
}

func hasEnded(id string) bool {
	byJob, _ := sockets() // they have been listed before
	_, there := byJob[id]
	return !there
}

// printHistory writes a line for each of the latest attempts that have ended.
func printHistory(out io.Writer, status agentapi.Status) error {
	const most = 10
	if len(status.Earlier) == 0 {
		return nil
	}
	rows := [][]string{{"ATTEMPT", "RAN", "LOST", "HOST", "CAUSE"}}
	for _, a := range status.Earlier[max(0, len(status.Earlier)-most):] {
		rows = append(rows,
			[]string{strconv.Itoa(a.Attempt), seconds(a.RanSeconds), seconds(a.LostSeconds), a.FailedHost, a.Cause})
	}
	if _, err := fmt.Fprintf(out, "\nrestarts have cost %s\n", seconds(status.LostSeconds)); err != nil {
		return err
	}
	return printTable(out, rows)
}

func seconds(count float64) string {
	d := time.Duration(count * float64(time.Second))
	if d < 10*time.Second {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}
