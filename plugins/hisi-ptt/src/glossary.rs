//! The headings of PTT's columns and measures, and what each means.

use hwtrace_plugin_api::Term;

pub const TERMS: &[Term<'_>] = &[
    Term::new("tlps", "Packets", "Transaction layer packets (TLPs), which carry all PCIe traffic"),
    Term::new(
        "type",
        "Packet type",
        "MRd and MWr read and write memory, CfgRd and CfgWr do that to configuration space, Cpl \
         answers a request, CplD answers one with data, and Msg is a message",
    ),
    Term::new("requester", "Requester", "The bus, device and function that made the request"),
    Term::new("completer", "Completer", "The bus, device and function that answers"),
    Term::new("payload_bytes", "Payload", "The data that the packets carried, without headers"),
    Term::new("payload_size", "Payload size", "The bytes of data in one packet"),
    Term::new("read_bytes", "Read", "The data that completions carried back to requesters"),
    Term::new("written_bytes", "Written", "The data that write requests carried"),
    Term::new("requested_bytes", "Requested", "The data that read requests asked for"),
    Term::new("errors", "Errors", "Packets that report an error, or are poisoned"),
    Term::new("transactions", "Transactions", "Requests that need an answer, with their answers"),
    Term::new("requests", "Requests", "Transactions whose request is in the trace"),
    Term::new("failed", "Failed", "Requests that were answered with an error"),
    Term::new("unanswered", "Unanswered", "Requests whose tag was reused, or that were overdue"),
    Term::new("in_flight", "In flight", "Requests still open at the end, but not yet overdue"),
    Term::new("ambiguous", "Uncertain times", "Transactions whose latency may be wrong"),
    Term::new("latency", "Latency", "The time from a request to its last completion"),
    Term::new("latency_p50", "Median latency", "Half of the requests were answered this soon"),
    Term::new("latency_p90", "90th percentile", "90% of the requests were answered this soon"),
    Term::new("latency_p99", "99th percentile", "99% of the requests were answered this soon"),
    Term::new("latency_max", "Highest latency", "The longest time to an answer"),
    Term::new("outstanding_max", "Most open", "The most requests that were open at once"),
    Term::new(
        "own_outstanding_max",
        "Most open by one",
        "The most requests that one requester had open at once",
    ),
    Term::new("waited_max", "Longest wait", "How long a request with no answer was seen open"),
    Term::new("tc", "Traffic class", ""),
    Term::new("pasid", "Address space ID", ""),
];
