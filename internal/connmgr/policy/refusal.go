package policy

// Refusal is why a datagram, or its start, was not obeyed. Its value is the name of its counter.
type Refusal string

// The refusals.
const (
	WrongLength           Refusal = "wrong_length"
	NewerFormat           Refusal = "newer_format"
	NotUnicast            Refusal = "not_unicast"
	SenderNotAllowed      Refusal = "sender_not_allowed"
	TooManySenders        Refusal = "too_many_senders"
	NoQPInformation       Refusal = "no_qp_information"
	DestinationNotAllowed Refusal = "destination_not_allowed"
	ReservedQPN           Refusal = "reserved_qpn"
	QPNTaken              Refusal = "qpn_taken"
	TooManyQPs            Refusal = "too_many_qps"
	QueueOverflow         Refusal = "queue_overflow"
	OlderFormat           Refusal = "older_format"
	StrayReply            Refusal = "stray_reply"
	UnsupportedRequest    Refusal = "unsupported_request"
	NoFreeQP              Refusal = "no_free_qp"
	QPNotOpen             Refusal = "qp_not_open"
	QPBusy                Refusal = "qp_busy"
)

// Explanations has a line for each refusal, with the fix.
var Explanations = map[Refusal]string{
	WrongLength:           "it is not 44 bytes long, nor 64",
	NewerFormat:           "it is 64 bytes long: the newer format, which is unsupported without --control-format 64 or both",
	NotUnicast:            "broadcast and multicast are not served: use the interface's own address, and a host's for rem_ip or loc_ip",
	SenderNotAllowed:      "the sender is not allowed: without --allow only the interface's subnets are, and with it only those listed",
	TooManySenders:        "the table of senders is full of active ones: try again in a minute",
	NoQPInformation:       "a start needs QP information from the same address first",
	DestinationNotAllowed: "the destination (rem_ip, or in 64 bytes loc_ip) is not allowed: leave it zero, or list it and the sender with --allow",
	ReservedQPN:           "loc_qpn is reserved: use 2 to 0xfffffe",
	QPNTaken:              "loc_qpn is another's: choose a different one",
	TooManyQPs:            "too many loc_qpns are in use: wait for a transfer to end",
	QueueOverflow:         "too many starts are queued on this loc_qpn: wait for a transfer to end",
	OlderFormat:           "it is 44 bytes long: the older format, which needs --control-format 44 or both",
	StrayReply:            "it is a reply, not a request: give listen_port a port of the host's own",
	UnsupportedRequest:    "only open and close do anything: an open QP is ready to send",
	NoFreeQP:              "every QP of the pool is in use: close one, wait a minute for an idle one, or raise --control-qps",
	QPNotOpen:             "rem_qpn is not open: use the loc_qpn of the reply to an open",
	QPBusy:                "the QP still has messages to issue: start again once they have come",
}
