//! Each program's command lines, and where its figure stands in its output.

use std::net::{IpAddr, SocketAddr};
use std::process::{Command, Stdio};
use std::{env, fmt};

use clap::ValueEnum;
use verbatim_rdma::device::GidKind;
use verbatim_verbs::Verbs;

use self::Program::*;
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Program {
    RawLatency,
    RawRate,
    RawWrite,
    RawRead,
    RawConnect,
    TaggedLatency,
    TaggedRate,
    TaggedBandwidth,
    PagesWrite,
    PagesRead,
    SendLat,
    SendBw1,
    SendBw16,
    SendBw64,
    WriteBw,
    ReadBw,
    WritePages,
    ReadPages,
    CmTime,
    UcxLatency,
    UcxRate,
    UcxBandwidth,
    UcxWrite,
    UcxRead,
    SocketLatency,
    SocketBandwidth,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    Verbatim,
    Perftest,
    Cmtime,
    Ucx,
    Socket,
    Pages,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Latency,
    Rate,
    Bandwidth,
    /// The bandwidth of 1,024 pieces of 64 KiB.
    Batch,
    Connect,
}

const CONNECTS: u32 = 200;

/// What carries the traffic.
pub enum Place {
    /// The RDMA port that has this host's address.
    Port { device: String, port: u8, gid: u8 },
    /// TCP on the loopback interface, where there is no such port.
    Loopback,
}

impl Place {
    pub fn of(ip: IpAddr) -> Result<Self> {
        if ip.is_loopback() {
            return Ok(Self::Loopback);
        }
        for device in Verbs::open()?.devices()? {
            if let Some(port) = device.ports.iter().find(|port| port.addresses.contains(&ip)) {
                let gid =
                    port.gids.iter().find(|it| it.kind == GidKind::RoceV2 && it.gid.ip() == ip);
                let (port, gid) = (port.number, gid.map_or(0, |entry| entry.index));
                return Ok(Self::Port { device: device.name, port, gid });
            }
        }
        Err(format!("no RDMA device has the address {ip}").into())
    }
}

impl Program {
    /// The depths are the same for all that have one, but for the tagged rate, which packs.
    const fn recipe(self) -> (Tool, Work, &'static str) {
        use Tool::*;
        use Work::*;
        match self {
            RawLatency => (Verbatim, Latency, "--raw --test latency"),
            RawRate => (Verbatim, Rate, "--raw --test rate --window 128"),
            RawWrite => (Verbatim, Bandwidth, "--raw --test bandwidth --window 8"),
            RawRead => (Verbatim, Bandwidth, "--raw --test bandwidth --window 8 --read"),
            RawConnect => (Verbatim, Connect, "--raw --test connect"),
            TaggedLatency => (Verbatim, Latency, "--test latency"),
            TaggedRate => (Verbatim, Rate, "--test rate --window 2048"),
            TaggedBandwidth => (Verbatim, Bandwidth, "--test bandwidth --window 8"),
            PagesWrite => (Pages, Batch, "write"),
            PagesRead => (Pages, Batch, "read"),
            SendLat => (Perftest, Latency, "ib_send_lat -I 64"),
            SendBw1 => (Perftest, Rate, "ib_send_bw -I 64 -t 128 -l 1"),
            SendBw16 => (Perftest, Rate, "ib_send_bw -I 64 -t 128 -l 16"),
            SendBw64 => (Perftest, Rate, "ib_send_bw -I 64 -t 128 -l 64"),
            WriteBw => (Perftest, Bandwidth, "ib_write_bw -t 8"),
            ReadBw => (Perftest, Bandwidth, "ib_read_bw -t 8"),
            WritePages => (Perftest, Batch, "ib_write_bw -t 16"),
            ReadPages => (Perftest, Batch, "ib_read_bw -t 16"),
            CmTime => (Cmtime, Connect, "cmtime"),
            UcxLatency => (Ucx, Latency, "-t tag_lat"),
            UcxRate => (Ucx, Rate, "-t tag_bw -O 2048"),
            UcxBandwidth => (Ucx, Bandwidth, "-t tag_bw -O 8"),
            UcxWrite => (Ucx, Bandwidth, "-t ucp_put_bw -O 8"),
            UcxRead => (Ucx, Bandwidth, "-t ucp_get -O 8"),
            SocketLatency => (Socket, Latency, "echo"),
            SocketBandwidth => (Socket, Bandwidth, "stream"),
        }
    }

    pub const fn unit(self) -> &'static str {
        match self.recipe().1 {
            Work::Latency => "µs",
            Work::Rate | Work::Connect => "a second",
            Work::Bandwidth | Work::Batch => "MiB/s",
        }
    }

    /// Whether its server listens through rdma_cm, and not on TCP.
    pub const fn uses_cm(self, place: &Place) -> bool {
        matches!(
            (self.recipe().0, place),
            (Tool::Verbatim | Tool::Pages | Tool::Cmtime, Place::Port { .. })
        )
    }

    /// The server is pinned to the first core, and the client to the second.
    pub fn command(
        self,
        serves: bool,
        at: SocketAddr,
        place: &Place,
        scale: u32,
    ) -> Result<Command> {
        let (tool, work, words) = self.recipe();
        let (size, count) = match work {
            Work::Latency => (64, 5000 * scale),
            Work::Rate => (64, if self == TaggedRate { 204_800 } else { 10_240 } * scale),
            Work::Bandwidth => (1 << 20, 24 * scale),
            Work::Batch => (64 << 10, 1024 * scale),
            Work::Connect => (0, CONNECTS),
        };
        let (ip, number) = (at.ip(), at.port());
        let peer = if serves { String::new() } else { ip.to_string() };
        let variable =
            |name| env::var(name).map_err(|_| format!("{name} is not set: use tests/compare"));
        let mut command = Command::new("taskset");
        command.args(["-c", if serves { "0" } else { "1" }]).stdin(Stdio::null());
        let arguments = match (tool, place) {
            (Tool::Verbatim, _) => {
                let backend = if matches!(place, Place::Loopback) { " --backend tcp" } else { "" };
                let at = format!("{at}{backend}");
                command.arg(variable("VERBATIM_BIN")? + "/verbatim");
                // cmtime sleeps, and the others spin.
                match (serves, work == Work::Connect) {
                    (true, true) => format!("serve {at}"),
                    (true, false) => format!("serve {at} --busy"),
                    (false, true) => format!("bench {at} {words} --json --count {count}"),
                    (false, false) => {
                        format!("bench {at} {words} --json --count {count} --size {size} --busy")
                    }
                }
            }
            (Tool::Perftest | Tool::Pages | Tool::Cmtime, Place::Loopback) => {
                return Err(format!("{self} needs a device").into());
            }
            (Tool::Perftest, Place::Port { device, port, gid }) => {
                let output = match work {
                    Work::Latency => "latency",
                    Work::Rate => "message_rate -N",
                    _ => "bandwidth -N",
                };
                format!(
                    "{words} -F -d {device} -i {port} -x {gid} -p {number} -s {size} -n {count} \
                     --output {output} {peer}"
                )
            }
            (Tool::Cmtime, _) => {
                format!("cmtime {} {ip} -p {number} -c {count}", if serves { "-b" } else { "-s" })
            }
            (Tool::Socket, _) => {
                command.arg(variable("VERBATIM_BIN")? + "/examples/bare_socket");
                format!("{} {at} {words} {size} {count}", if serves { "serve" } else { "run" })
            }
            (Tool::Pages, _) => {
                command.arg(variable("VERBATIM_BIN")? + "/examples/pages");
                format!("{} {at} {words} {scale}", if serves { "serve" } else { "run" })
            }
            (Tool::Ucx, _) => {
                command.arg(variable("VERBATIM_UCX_PERFTEST")?);
                if let Place::Port { device, port, gid } = place {
                    command.env("UCX_NET_DEVICES", format!("{device}:{port}"));
                    command.env("UCX_IB_GID_INDEX", gid.to_string());
                    // These pick the accelerated transports where the device has them.
                    let emulated = device.starts_with("rxe");
                    command.env("UCX_TLS", if emulated { "rc_v,ud_v" } else { "rc,ud" });
                } else {
                    command.env("UCX_NET_DEVICES", "lo").env("UCX_TLS", "tcp");
                }
                format!("{peer} -p {number} {words} -s {size} -n {count} -w {}", count / 4)
            }
        };
        command.args(arguments.split_whitespace());
        Ok(command)
    }

    /// The figure in a client's output, and a remark on it.
    pub fn parse(self, output: &str) -> Option<(f64, String)> {
        let (tool, work, _) = self.recipe();
        let number = |line: &str, at| line.split_whitespace().nth(at)?.parse::<f64>().ok();
        let rows = || output.lines().filter(|line| line.contains(':'));
        let after = |label| rows().find_map(|line| line.trim().strip_prefix(label));
        let figure = match tool {
            Tool::Verbatim => {
                let report: serde_json::Value = serde_json::from_str(output).ok()?;
                let figure = match work {
                    Work::Latency => report["mean_us"].as_f64()?,
                    Work::Bandwidth => report["bytes_per_second"].as_f64()? / f64::from(1 << 20),
                    _ => report["per_second"].as_f64()?,
                };
                return Some((figure, format!(", p99 {:.0} µs", report["p99_us"].as_f64()?)));
            }
            Tool::Perftest => {
                number(output.trim().lines().last()?, 0)?
                    * if work == Work::Rate { 1e6 } else { 1.0 }
            }
            Tool::Cmtime => {
                let steps = ["create id", "resolve addr", "resolve route", "create qp", "connect"];
                let millis = steps.map(|step| number(after(step)?.split_once(':')?.1, 0));
                f64::from(CONNECTS) * 1e3 / millis.into_iter().sum::<Option<f64>>()?
            }
            Tool::Socket | Tool::Pages => match work {
                Work::Latency => number(output, 0)? * 1e6,
                _ => number(output, 0)?.recip(),
            },
            // The columns are the count, three latencies, two bandwidths and two rates.
            Tool::Ucx => match work {
                Work::Latency => number(after("Final:")?, 3)?,
                Work::Bandwidth => number(after("Final:")?, 5)?,
                _ => number(after("Final:")?, 7)?,
            },
        };
        (figure.is_finite() && figure > 0.0).then(|| (figure, String::new()))
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.recipe() {
            (Tool::Verbatim, _, words) => write!(f, "verbatim bench {words}"),
            (Tool::Ucx, _, words) => write!(f, "ucx_perftest {words}"),
            (Tool::Socket, _, words) => write!(f, "bare_socket {words}"),
            (Tool::Pages, _, words) => write!(f, "pages {words}"),
            (_, _, words) => f.write_str(words),
        }
    }
}
