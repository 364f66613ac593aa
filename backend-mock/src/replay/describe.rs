//! What each entry is to a reader: how much it matters, and its words.

use verbatim_core::action::{Action, Done};
use verbatim_core::carrier::{CarrierAction, CarrierNotice};
use verbatim_core::handshake::{Message, Reader};
use verbatim_core::notice::{CmEvent, Notice};
use verbatim_core::work::{Queue, Status};
use verbatim_core::{Cause, Event, Input, Refusal, Target, channel};
use verbatim_rdma::journal::{Answer, Entry};

use super::RowKind;
use super::words::{brief, quoted};

pub(super) enum Weight {
    /// A step of a connection's life, or a failure.
    Control,
    /// The data path at work, which is counted.
    Traffic,
    /// Only for those who ask for everything.
    Detail,
}

pub(super) fn weight(entry: &Entry) -> Weight {
    use channel::Event::{Accounted, Received, Returned, Sent, Transferred};
    match entry {
        Entry::Input(_, Err(Refusal::QueueFull | Refusal::WouldBlock)) => Weight::Detail,
        Entry::Input(_, Err(_)) => Weight::Control,
        Entry::Input(input, Ok(answer)) => match input {
            Input::Flush if matches!(answer, Answer::Post(..)) => Weight::Traffic,
            Input::Completion(it) if it.status.is_success() || it.status == Status::FLUSHED => {
                Weight::Traffic
            }
            Input::Channel(
                channel::Input::Finish { .. }
                | channel::Input::Linger { .. }
                | channel::Input::Shutdown { .. }
                | channel::Input::EndStream { .. },
            ) => Weight::Control,
            Input::Tick { .. }
            | Input::Flush
            | Input::Post { .. }
            | Input::PostShared { .. }
            | Input::Expose { .. }
            | Input::Revoke { .. }
            | Input::SetTimer { .. }
            | Input::SetDeadline { .. }
            | Input::Channel(_)
            | Input::Outcome { outcome: Ok(_), .. } => Weight::Detail,
            _ => Weight::Control,
        },
        Entry::Action(_, Action::Register { .. } | Action::Deregister { .. }) => Weight::Detail,
        Entry::Event(Event::Channel(event)) => match event {
            Sent { fate: channel::Fate::NeverSent | channel::Fate::Unknown, .. }
            | Received { result: Err(_), .. }
            | Returned { result: Err(_), .. }
            | Transferred { result: Err(_), .. }
            | Accounted { .. } => Weight::Control,
            _ => Weight::Detail,
        },
        Entry::Event(
            Event::Completed { .. }
            | Event::Writable { .. }
            | Event::Exposed { .. }
            | Event::Invalidated { .. }
            | Event::Unfilled { .. }
            | Event::Revoked { result: Ok(()), .. },
        ) => Weight::Detail,
        _ => Weight::Control,
    }
}

/// The text may hold anything, and is not yet safe to print.
pub(super) fn describe(entry: &Entry) -> (RowKind, String) {
    match entry {
        Entry::Input(input, answer) => {
            let (kind, text) = self::input(input, answer.as_ref().ok());
            match answer {
                Err(refusal) => (kind, format!("{text}: refused, {refusal}")),
                Ok(Answer::Stale) => (kind, format!("{text} (stale)")),
                Ok(_) => (kind, text),
            }
        }
        Entry::Action(_, action) => (RowKind::Action, self::action(action)),
        Entry::Event(event) => (RowKind::Event, self::event(event)),
        other => (RowKind::Note, format!("{other:?}")),
    }
}

/// `text`, and the private data if it is more than zeros.
fn saying(text: impl Into<String>, data: &[u8]) -> String {
    match channel::wire::Hello::decode(data) {
        Ok(hello) => saying(text.into() + ", with a channel's hello", &hello.data),
        _ if data.iter().all(|&byte| byte == 0) => text.into(),
        _ => format!("{}, saying {}", text.into(), quoted(data)),
    }
}

fn target(it: &Target) -> String {
    match it {
        Target::Cm(address) => format!("{address} through rdma_cm"),
        Target::Carrier(address) => format!("{address} over the carrier"),
        Target::Any(setup, addresses) => {
            let each = addresses.iter().map(|address| target(&setup.target(*address)));
            each.collect::<Vec<_>>().join(", or ")
        }
        Target::Request(request) => format!("accepting {}", request.arrival().peer),
        other => brief(other),
    }
}

fn input(input: &Input<'_>, answer: Option<&Answer>) -> (RowKind, String) {
    let call = match input {
        Input::Open { target: None, .. } => "Open".into(),
        Input::Open { target: Some(to), .. } => format!("Open {}", target(to)),
        Input::Start { target: to, .. } => format!("Start {}", target(to)),
        Input::Proceed { data, .. } => saying("Proceed", data.as_deref().unwrap_or_default()),
        Input::Listen { address, .. } => format!("Listen {address}"),
        Input::Flush => match answer {
            Some(Answer::Post(_, requests)) => {
                let each = requests.iter().map(|(request, segments)| {
                    let length: u64 = segments.iter().map(|it| u64::from(it.length)).sum();
                    format!("{} of {length}", request.opcode)
                });
                return (RowKind::Action, format!("Post {}", each.collect::<Vec<_>>().join(", ")));
            }
            _ => "Flush".into(),
        },
        Input::PostFailed { taken, failure, .. } => {
            return (RowKind::Result, format!("{failure}, after {taken} requests"));
        }
        Input::Outcome { outcome, .. } => {
            let text = match outcome {
                Ok(Done::Nothing) => "Done".into(),
                Ok(done) => brief(done),
                Err(failure) => failure.to_string(),
            };
            return (RowKind::Result, text);
        }
        Input::Completion(it) => {
            let text = match (it.id.queue(), it.status) {
                (Queue::Receive, Status::SUCCESS) => format!("Received {} bytes", it.length),
                (queue, status) => format!("{queue:?} queue: {status}"),
            };
            return (RowKind::Result, text);
        }
        Input::Notice(it) => return (RowKind::Notice, notice(it)),
        Input::Channel(channel::Input::Packet(packet)) => {
            return (RowKind::Notice, format!("Packet {packet:?}"));
        }
        Input::Channel(call) => brief(call),
        other => brief(other),
    };
    (RowKind::Call, call)
}

fn notice(notice: &Notice) -> String {
    match notice {
        Notice::Cm { event, .. } => match event {
            CmEvent::AddressResolved { attachment: it, local } => {
                let (device, port, transport) = (it.device.0, it.port, it.transport);
                format!("AddressResolved from {local}, device {device} port {port} ({transport})")
            }
            CmEvent::ConnectResponse(it) => saying("ConnectResponse", &it.data),
            CmEvent::Established(it) => saying("Established", &it.data),
            CmEvent::Rejected { status, data } => saying(format!("Rejected status={status}"), data),
            other => brief(other),
        },
        Notice::Request { arrival, .. } => {
            saying(format!("Request from {}", arrival.peer), &arrival.greeting.data)
        }
        Notice::Carrier(CarrierNotice::Received { bytes, .. }) => message(bytes),
        Notice::Carrier(CarrierNotice::Closed { failure, .. }) => {
            failure.map_or("Carrier closed".into(), |failure| format!("Carrier closed: {failure}"))
        }
        other => brief(other),
    }
}

fn message(bytes: &[u8]) -> String {
    match Reader::default().read(&mut { bytes }) {
        Ok(Some(Message::Ports(offers))) => format!("Carrier Ports, {} of them", offers.len()),
        Ok(Some(Message::Connect { port, data, .. })) => {
            saying(format!("Carrier Connect to {}/{}", port.device, port.port), &data)
        }
        Ok(Some(Message::Accept { data, .. })) => saying("Carrier Accept", &data),
        Ok(Some(Message::Reject { reason, data })) => {
            saying(format!("Carrier Reject: {reason}"), &data)
        }
        Ok(Some(other)) => format!("Carrier {other:?}"),
        _ => format!("Carrier, {} bytes", bytes.len()),
    }
}

fn action(action: &Action) -> String {
    match action {
        Action::Connect { parameters, .. } => saying("Connect", &parameters.data),
        Action::Accept { parameters, .. } => saying("Accept", &parameters.data),
        Action::RejectRequest { data, .. } => saying("RejectRequest", data),
        Action::CreateQueuePair { capacity, .. } => format!("CreateQueuePair {}", brief(capacity)),
        Action::ModifyQueuePair { transition, .. } => {
            format!("ModifyQueuePair {}", brief(transition))
        }
        Action::Carrier(CarrierAction::Send { bytes, .. }) => message(bytes),
        Action::Carrier(CarrierAction::Close { .. }) => "Carrier Close".into(),
        other => brief(other),
    }
}

fn event(event: &Event) -> String {
    match event {
        Event::Ended { cause, retrying, .. } => {
            let text = format!("Ended{}: {cause}", if *retrying { ", to be retried" } else { "" });
            if let Cause::Rejected { data, .. } = &**cause { saying(text, data) } else { text }
        }
        Event::Released { leaked, .. } if leaked.is_empty() => "Released".into(),
        Event::Released { leaked, .. } => format!("Released, leaking {leaked}"),
        Event::Request(request) => format!("Incoming from {}", request.arrival().peer),
        Event::Refused { peer, cause, .. } => format!("Refused {peer}: {cause}"),
        Event::ListenerClosed { cause, leaked, .. } => {
            format!("ListenerClosed{}: {cause}", if *leaked { ", leaking" } else { "" })
        }
        Event::SharedQueueClosed { queue, cause, leaked } => {
            format!("SharedQueueClosed {queue}{}: {cause}", if *leaked { ", leaking" } else { "" })
        }
        Event::Channel(event) => brief(event),
        other => brief(other),
    }
}
