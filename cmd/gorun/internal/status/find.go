// Package status finds this user's jobs on this machine and shows what they
// are doing, for gorun ps, gorun status and gorun stacks.
package status

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	describeLimit = 2 * time.Second
	statusLimit   = 10 * time.Second
	// exitNoJob is the exit code when there is no job to show.
	exitNoJob = 1
)

// sockets returns, by job ID, the sockets of this user's jobs in this network
// namespace. An agent's come before the coordinator's, which Ctrl-Z stops.
// The control socket is left out, so a job that is between attempts has none.
func sockets() (map[string][]string, error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("list sockets: %w", err)
	}
	byJob := map[string][]string{}
	for line := range strings.Lines(string(table)) {
		_, name, found := strings.Cut(strings.TrimSpace(line), " "+agentapi.SocketPrefix())
		if id, _, dotted := strings.Cut(name, "."); found && dotted {
			byJob[id] = append(byJob[id], agentapi.SocketPrefix()+name)
		}
	}
	for id, names := range byJob {
		names = slices.DeleteFunc(names, func(name string) bool { return name == agentapi.ControlSocket(id) })
		slices.Sort(names)
		byJob[id] = slices.Compact(names) // each connection repeats its listener's name
	}
	return byJob, nil
}

var errNoRanks = errors.New("none of its ranks runs at present (see gorun status)")

// ask returns the first answer from one of a job's sockets.
func ask(ctx context.Context, names []string, limit time.Duration, request wire.Frame, result any) (err error) {
	err = errNoRanks
	for _, name := range names {
		if err = askOne(ctx, name, limit, request, result); err == nil {
			break
		}
	}
	return err
}

func askOne(ctx context.Context, name string, limit time.Duration, request wire.Frame, result any) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	client, err := agentapi.Dial(ctx, name, nil)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.Call(ctx, request, nil, result)
	return err
}

// List returns the jobs, oldest first. Of one that does not answer, only the ID is known.
func List(ctx context.Context) ([]agentapi.JobInfo, error) {
	byJob, err := sockets()
	if err != nil {
		return nil, err
	}
	jobs := []agentapi.JobInfo{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for id, names := range byJob {
		asking.Go(func() {
			info := agentapi.JobInfo{ID: id}
			// Any other error means that the job has just ended, or that the socket is another user's.
			err := ask(ctx, names, describeLimit, agentapi.TypeDescribe.Frame(wire.None{}), &info)
			if errors.Is(err, errNoRanks) {
				var status agentapi.Status
				if status, err = control(ctx, id, describeLimit, agentapi.ActionShow); err == nil {
					info = status.Job
				}
			}
			if err == nil || errors.Is(err, context.DeadlineExceeded) {
				mu.Lock()
				defer mu.Unlock()
				jobs = append(jobs, info)
			}
		})
	}
	asking.Wait()
	slices.SortFunc(jobs, func(a, b agentapi.JobInfo) int { return a.Started.Compare(b.Started) })
	return jobs, nil
}

// Status describes the one job whose ID is, or else begins with, prefix.
func Status(ctx context.Context, prefix string) (status agentapi.Status, err error) {
	id, names, err := findJob(prefix)
	if err != nil {
		return status, err
	}
	err = ask(ctx, names, statusLimit, agentapi.TypeStatus.Frame(wire.None{}), &status)
	if errors.Is(err, context.DeadlineExceeded) || err == nil && (status.Job.Attempt == 0 || status.Job.Suspended) {
		return status, explain(id, err)
	}
	past, pastErr := control(ctx, id, statusLimit, agentapi.ActionShow)
	if err != nil { // the job is between attempts
		return past, explain(id, pastErr)
	}
	status.Earlier, status.LostSeconds = past.Earlier, past.LostSeconds
	return status, nil
}

func askJob(ctx context.Context, prefix string, limit time.Duration, request wire.Frame, result any) error {
	id, names, err := findJob(prefix)
	if err != nil {
		return err
	}
	return explain(id, ask(ctx, names, limit, request, result))
}

// findJob returns the ID and the sockets of the job that prefix names.
func findJob(prefix string) (id string, names []string, err error) {
	byJob, err := sockets()
	if err != nil {
		return "", nil, err
	}
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(byJob)), func(id string) bool {
		return !strings.HasPrefix(id, prefix)
	})
	switch {
	case len(ids) == 0 && prefix == "":
		return "", nil, job.Errorf(exitNoJob, "you have no job on this machine")
	case len(ids) == 0:
		return "", nil, job.Errorf(exitNoJob, "you have no job %q on this machine: see gorun ps", prefix)
	case len(ids) > 1 && ids[0] != prefix:
		return "", nil, job.Usagef("name one of the jobs: %s", strings.Join(ids, ", "))
	}
	return ids[0], byJob[ids[0]], nil
}

// explain words the error of a request to a job, if there is one.
func explain(id string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		err = errors.New("it does not answer, so its gorun may be stopped")
	}
	return job.Errorf(exitNoJob, "job %s: %w", id, err)
}
