package agentapi

import (
	"fmt"
	"os"
	"strconv"
)

// SocketName returns the abstract socket on which a node of this user's job listens.
func SocketName(jobID string, attempt, node int) string {
	return fmt.Sprintf("%s%s.%d.%d", SocketPrefix(), jobID, attempt, node)
}

// SocketPrefix returns what the sockets of this user's jobs begin with.
func SocketPrefix() string { return "@gorun/" + strconv.Itoa(os.Geteuid()) + "/" }
