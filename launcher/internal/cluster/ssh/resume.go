package ssh

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// reloginTimeout bounds one try to log in again, since TCP repeats a call ever more rarely.
const reloginTimeout = 20 * time.Second

// startAgent starts the agent on one host. Its stream moves to a new login when the old one breaks or falls silent.
func (s *starter) startAgent(ctx context.Context, host job.Host, o setup) (*nodeset.Member, error) {
	o.Token = resume.NewToken()
	conn, g, err := s.login(ctx, host, o)
	if err != nil {
		return nil, err
	}
	stream := resume.New(conn, func(ctx context.Context, broken error) (io.ReadWriteCloser, error) {
		ctx, cancel := context.WithTimeout(ctx, reloginTimeout)
		defer cancel()
		conn, answer, err := s.login(ctx, host, setup{Token: o.Token, Rejoin: g.Resume})
		switch {
		case err != nil:
			return nil, nil // the node may yet come back
		case answer.Problem != "":
			conn.Close()
			return nil, fmt.Errorf("%s (%w)", answer.Problem, broken)
		}
		return conn, nil
	})
	g.Name = host.Name
	return nodeset.NewMember(nodeset.Node{Host: host, Stream: stream}, g), nil
}

// rejoin joins a later login to the gorun that the first one started, until either ends.
func rejoin(login *nodeset.Conn, o setup) error {
	agent, err := resume.Rejoin(o.Rejoin, o.Token)
	if err != nil {
		return login.Send(nodeset.Greeting{Problem: resume.ErrGone.Error()})
	} else if agent == nil {
		return nil
	}
	defer agent.Close()
	if err := login.Send(nodeset.Greeting{}); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(agent, login) // the stream's ends see what has failed
		agent.Close()
	}()
	_, _ = io.Copy(login, agent)
	return nil
}

// executorScript waits for the end of its input. It then says farewell, gives ssh time to pass that on, and kills it.
const executorScript = `read -r _; printf %s "$1"; exec >&-; sleep 1; kill -s KILL -- "-$2"`

// startExecutor starts a process that winds up a login if this one is killed. Without it, the node could not tell
// the coordinator's death from a broken connection, and would keep its ranks. dismiss ends the process.
func startExecutor(stream *os.File, ssh int) (dismiss func(), err error) {
	input, alive, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	executor, err := process.Start(process.Command{
		Path: "/bin/sh", Args: []string{"sh", "-c", executorScript, "sh", string(resume.Farewell), strconv.Itoa(ssh)},
		Files: []*os.File{input, stream}, OutlivesParent: true,
	})
	if err != nil {
		alive.Close()
		return nil, err
	}
	return func() {
		executor.Signal(syscall.SIGKILL)
		executor.Wait()
		alive.Close()
	}, nil
}
