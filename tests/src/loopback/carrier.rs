//! The byte stream of out-of-band set-up, in memory.

use verbatim_rdma::backend::Report;
use verbatim_rdma::backend::action::{Done, Outcome};
use verbatim_rdma::backend::carrier::{CarrierAction, CarrierNotice, Line};
use verbatim_rdma::backend::failure::{Call, Errno, Failure};
use verbatim_rdma::backend::id::RequestId;
use verbatim_rdma::backend::notice::Notice;

use super::control::bind;
use super::{Fabric, LoopbackHost};

/// One end of a stream. The two ends lie side by side, from an even index.
pub(super) type End = Option<(usize, Line)>;

impl Fabric {
    pub(super) fn carry(&mut self, station: usize, action: CarrierAction) -> Outcome {
        match action {
            CarrierAction::Listen { listener, address, .. } => {
                return bind(&mut self.carrier_listeners, address, (station, listener));
            }
            CarrierAction::Unlisten { listener } => {
                self.carrier_listeners.retain(|_, it| *it != (station, listener));
            }
            CarrierAction::Connect { attempt, destination: local, .. } => {
                let &(server, listener) = (self.carrier_listeners.get(&local.port()))
                    .ok_or(Failure::new(Call::TcpConnect, Errno::ECONNREFUSED))?;
                let (index, peer) = (self.lines.len() + 1, LoopbackHost::address(1));
                let request = RequestId(index as u64);
                let ends = [(station, Line::Attempt(attempt)), (server, Line::Request(request))];
                self.lines.extend(ends.map(Some));
                self.notify(index, |_| CarrierNotice::Accepted { listener, request, local, peer });
            }
            CarrierAction::Adopt { attempt, request } => {
                let index = self.line(station, Line::Request(request));
                let index = index.ok_or(Failure::new(Call::TcpAccept, Errno::ENOENT))?;
                self.lines[index] = Some((station, Line::Attempt(attempt)));
            }
            CarrierAction::Send { line, bytes } => {
                if let Some(index) = self.line(station, line) {
                    self.notify(index ^ 1, |line| CarrierNotice::Received { line, bytes });
                }
            }
            CarrierAction::Close { line } => {
                self.line(station, line).into_iter().for_each(|index| self.hang_up(index));
            }
            _ => return Err(Failure::new(Call::Unsupported, Errno::EOPNOTSUPP)),
        }
        Ok(Done::Nothing)
    }

    /// Any station can name a request.
    fn line(&self, station: usize, line: Line) -> Option<usize> {
        let shared = matches!(line, Line::Request(_));
        let named = |end: (usize, Line)| end.1 == line && (shared || end.0 == station);
        self.lines.iter().rposition(|end| end.is_some_and(named))
    }

    fn notify(&mut self, index: usize, notice: impl FnOnce(Line) -> CarrierNotice) {
        if let Some((station, line)) = self.lines[index] {
            self.stations[station].report(Report::Notice(Notice::Carrier(notice(line))));
        }
    }

    pub(super) fn hang_up(&mut self, index: usize) {
        self.lines[index] = None;
        self.notify(index ^ 1, |line| CarrierNotice::Closed { line, failure: None });
    }
}
