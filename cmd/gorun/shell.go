package main

import (
	"fmt"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/shellops"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// rankCommand is a subcommand that runs inside a rank.
type rankCommand struct {
	name, args, usage string
	minArgs, maxArgs  int
	// waits says that it takes --timeout.
	waits  bool
	flags  []cli.Flag
	action func(*cli.Context, *shellops.Rank) error
}

func rankCommands() []*cli.Command {
	return []*cli.Command{
		rankCommand{
			name: "barrier", usage: "inside a rank: wait for every rank", waits: true,
			action: func(c *cli.Context, rank *shellops.Rank) error { return rank.Barrier(c.Context) },
		}.command(),
		rankCommand{
			name: "bcast", usage: "inside a rank: copy the root's stdin to every rank's stdout", waits: true,
			flags: []cli.Flag{rootFlag("sends")},
			action: func(c *cli.Context, rank *shellops.Rank) error {
				signal.Ignore(syscall.SIGPIPE) // the others still need this rank
				return rank.Broadcast(c.Context, c.Int("root"), os.Stdin, os.Stdout)
			},
		}.command(),
		rankCommand{
			name: "allgather", usage: "inside a rank: copy every rank's stdin, in rank order, to every rank's stdout",
			flags: []cli.Flag{separatorFlag()}, waits: true,
			action: func(c *cli.Context, rank *shellops.Rank) error {
				signal.Ignore(syscall.SIGPIPE)
				return rank.AllGather(c.Context, c.String("separator"), os.Stdin, os.Stdout)
			},
		}.command(),
		rankCommand{
			name: "allreduce", usage: "inside a rank: reduce numbers over all ranks", waits: true,
			args: strings.Join(shellops.Reductions, "|") + " NUMBER...", minArgs: 2, maxArgs: math.MaxInt,
			action: func(c *cli.Context, rank *shellops.Rank) error {
				results, err := rank.AllReduce(c.Context, c.Args().First(), c.Args().Tail())
				return printResult(strings.Join(results, " "), err)
			},
		}.command(),
		rankCommand{
			name: "scatter", usage: "inside a rank: divide the lines of the root's stdin among the ranks' stdout",
			flags: []cli.Flag{rootFlag("sends")}, waits: true,
			action: func(c *cli.Context, rank *shellops.Rank) error {
				signal.Ignore(syscall.SIGPIPE)
				return rank.Scatter(c.Context, c.Int("root"), os.Stdin, os.Stdout)
			},
		}.command(),
		rankCommand{
			name: "gather", usage: "inside a rank: copy every rank's stdin, in rank order, to the root's stdout",
			flags: []cli.Flag{rootFlag("receives"), separatorFlag()}, waits: true,
			action: func(c *cli.Context, rank *shellops.Rank) error {
				signal.Ignore(syscall.SIGPIPE)
				return rank.Gather(c.Context, c.Int("root"), c.String("separator"), os.Stdin, os.Stdout)
			},
		}.command(),
		rankCommand{
			name: "reduce", usage: "inside a rank: reduce numbers over all ranks, and print them on the root",
			args: strings.Join(shellops.Reductions, "|") + " NUMBER...", minArgs: 2, maxArgs: math.MaxInt,
			flags: []cli.Flag{rootFlag("prints")}, waits: true,
			action: func(c *cli.Context, rank *shellops.Rank) error {
				results, err := rank.Reduce(c.Context, c.Int("root"), c.Args().First(), c.Args().Tail())
				if results == nil {
					return err
				}
				return printResult(strings.Join(results, " "), err)
			},
		}.command(),
		{Name: "kv", Usage: "inside a rank: use the job's key-value store", Subcommands: kvCommands()},
	}
}

func rootFlag(does string) cli.Flag {
	return &cli.IntFlag{Name: "root", Base: 10, Usage: "the `RANK` that " + does + "; with --local, a local rank"}
}

func separatorFlag() cli.Flag {
	return &cli.StringFlag{Name: "separator", Usage: "put `TEXT` between the ranks' data"}
}

func kvCommands() []*cli.Command {
	return []*cli.Command{
		rankCommand{
			name: "put", args: "KEY VALUE", usage: "store a value", minArgs: 2, maxArgs: 2,
			action: func(c *cli.Context, rank *shellops.Rank) error {
				_, err := rank.KV(c.Context, agentapi.KVPut, c.Args().Get(0), c.Args().Get(1))
				return err
			},
		}.command(),
		rankCommand{
			name: "add", usage: "add to a counter (1 by default) and print the sum",
			args: "KEY [INTEGER]", minArgs: 1, maxArgs: 2,
			action: func(c *cli.Context, rank *shellops.Rank) error {
				step := "1"
				if c.NArg() == 2 {
					step = c.Args().Get(1)
				}
				return printResult(rank.KV(c.Context, agentapi.KVAdd, c.Args().First(), step))
			},
		}.command(),
		rankCommand{
			name: "get", args: "KEY", usage: "print a value, once there is one", minArgs: 1, maxArgs: 1, waits: true,
			flags: []cli.Flag{switchFlag("no-wait", "exit with 1 if the key has no value yet")},
			action: func(c *cli.Context, rank *shellops.Rank) error {
				action := agentapi.KVWait
				if c.Bool("no-wait") {
					action = agentapi.KVGet
				}
				return printResult(rank.KV(c.Context, action, c.Args().First(), ""))
			},
		}.command(),
	}
}

func printResult[Text string | []byte](result Text, err error) error {
	if err == nil {
		_, err = fmt.Printf("%s\n", result)
	}
	return err
}

func (r rankCommand) command() *cli.Command {
	flags := append(r.flags, switchFlag("local", "involve this node's ranks only"))
	if r.waits {
		const usage = "exit with 124 after waiting this `DURATION` (30s, or bare seconds)"
		flags = append(flags, &cli.StringFlag{Name: "timeout", Usage: usage})
	}
	action := func(c *cli.Context) error {
		if err := r.run(c); err != nil {
			return fmt.Errorf("%s: %w", strings.TrimPrefix(c.Command.HelpName, "gorun "), err)
		}
		return nil
	}
	return &cli.Command{Name: r.name, Usage: r.usage, ArgsUsage: r.args, Flags: flags, Action: action}
}

func (r rankCommand) run(c *cli.Context) error {
	if c.NArg() < r.minArgs || c.NArg() > r.maxArgs {
		return job.Usagef("usage: %s", strings.TrimSpace(c.Command.HelpName+" [flags] "+r.args))
	}
	options := shellops.Options{Local: c.Bool("local")}
	if c.IsSet("timeout") {
		var err error
		if options.Timeout, err = env.ParseDuration(c.String("timeout")); err != nil {
			return job.Usagef("--timeout: %w", err)
		}
	}
	rank, err := shellops.Connect(c.Context, os.Getenv, options)
	if err != nil {
		return err
	}
	defer rank.Close()
	return r.action(c, rank)
}
