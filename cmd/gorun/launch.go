package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/version"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/cmdline"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// launch runs the job that args describe.
func launch(args []string) error {
	return launchParsed(parseJob(cmdline.Parse, args))
}

// launchParsed runs a job, or does what the parser's error asks for.
func launchParsed(spec job.Spec, err error) error {
	if request, ok := errors.AsType[cmdline.CompletionRequest](err); ok {
		return show(request.Script())
	}
	switch {
	case errors.Is(err, cmdline.ErrHelp):
		return show(cmdline.Help(describeSubcommands()))
	case errors.Is(err, cmdline.ErrVersion):
		return show(fmt.Sprintf("gorun %s (%s, %s/%s)\n",
			version.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH))
	case err != nil:
		return err
	}
	j := &launcher.Job{
		Spec: spec, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Subreaper: true,
		Gorun: "/proc/self/exe", // this very program, even if another has been installed since
	}
	if spec.DryRun {
		return showPlan(j)
	}
	supervisor := newSupervisor(spec.Failure.StopSignals)
	running, err := j.Start(context.Background())
	if err != nil {
		return err
	}
	return supervisor.wait(running)
}

func showPlan(j *launcher.Job) error {
	plan, err := j.Plan(context.Background())
	if err != nil {
		return err
	}
	for _, note := range plan.Notes {
		fmt.Fprintln(os.Stderr, "gorun:", note)
	}
	return show(plan.String())
}

func parseJob(parse func(cmdline.Invocation) (job.Spec, error), args []string) (job.Spec, error) {
	dir, err := os.Getwd()
	if err != nil {
		return job.Spec{}, job.Usagef("the working directory is gone (%w): change to another", err)
	}
	host, err := os.Hostname()
	if err != nil {
		return job.Spec{}, fmt.Errorf("read the host's name: %w", err)
	}
	spec, err := parse(cmdline.Invocation{Args: args, Environ: os.Environ(), Dir: dir, Host: host})
	umask := syscall.Umask(0o077) // only setting it reads it on every kernel
	syscall.Umask(umask)
	spec.Umask = &umask
	return spec, err
}

func show(text string) error {
	_, err := os.Stdout.WriteString(text)
	return err
}
