package job

import (
	"errors"
	"fmt"
)

// gorun's own exit codes. Any other is a rank's.
const (
	ExitUsage         = 2
	ExitTimeout       = 124
	ExitInternal      = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	// ExitSignal is added to the number of the signal that ended a rank.
	ExitSignal = 128
)

// Error is a failure with the code that gorun exits with. It survives JSON.
type Error struct {
	Code    int
	Message string
	cause   error
}

// Errorf returns an [*Error]. The format may use %w.
func Errorf(code int, format string, args ...any) error {
	cause := fmt.Errorf(format, args...)
	return &Error{Code: code, Message: cause.Error(), cause: cause}
}

// Usagef returns an [*Error] for a mistake on the command line.
func Usagef(format string, args ...any) error { return Errorf(ExitUsage, format, args...) }

func (e *Error) Error() string { return e.Message }
func (e *Error) Unwrap() error { return e.cause }

// Exit is the error of a command whose exit code says it all, as grep's does. gorun prints nothing for it.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Unwrap gives [ExitCode] the code.
func (e Exit) Unwrap() error { return &Error{Code: int(e), Message: e.Error()} }

// ExitCode returns the code for err: 0 for nil, and ExitInternal unless it wraps an [*Error].
func ExitCode(err error) int {
	if err == nil {
		return 0
	}
	if coded, ok := errors.AsType[*Error](err); ok {
		return coded.Code
	}
	return ExitInternal
}
