package queue

import "fmt"

// Status is how a request ended. The values are libibverbs'.
type Status uint8

// The statuses.
const (
	Success              Status = 0
	LocalLengthError     Status = 1
	LocalOperationError  Status = 2
	LocalProtectionError Status = 4
	Flushed              Status = 5
	BindError            Status = 6
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10
	RemoteOperationError Status = 11
	RetryExceeded        Status = 12
	RNRRetryExceeded     Status = 13
	GeneralError         Status = 21
)

var statusNames = map[Status]string{
	Success:              "success",
	LocalLengthError:     "local length error",
	LocalOperationError:  "local QP operation error",
	LocalProtectionError: "local protection error",
	Flushed:              "flushed",
	BindError:            "memory window bind error",
	BadResponse:          "bad response",
	LocalAccessError:     "local access error",
	RemoteInvalidRequest: "remote invalid request",
	RemoteAccessError:    "remote access error",
	RemoteOperationError: "remote operation error",
	RetryExceeded:        "retry count exceeded",
	RNRRetryExceeded:     "RNR retry count exceeded",
	GeneralError:         "general error",
}

func (s Status) String() string {
	if name, ok := statusNames[s]; ok {
		return name
	}
	return fmt.Sprintf("status %d", uint8(s))
}

// State is a queue pair's state. The values are libibverbs'.
type State uint8

// The states.
const (
	Reset State = iota
	Init
	ReadyToReceive
	ReadyToSend
	SendDrained
	SendError
	Error
)

func (s State) String() string {
	if s > Error {
		return fmt.Sprintf("state %d", uint8(s))
	}
	return [...]string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}[s]
}
