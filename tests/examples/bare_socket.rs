//! What a TCP socket does with nothing on top: the yardstick of `tests/compare tcp`.
//!
//! `bare_socket serve|run ADDR echo|stream SIZE COUNT`. Both sides spin, and use one buffer again
//! and again. The client prints the seconds that each message took, one way.

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

/// Repeats `call` on the rest of `bytes` until none are left.
fn spin(bytes: &mut [u8], mut call: impl FnMut(&mut [u8]) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match call(&mut bytes[done..]) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => done += count,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [role, address, test, size, count] = &arguments[..] else {
        return Err("usage: bare_socket serve|run ADDR echo|stream SIZE COUNT".into());
    };
    let (serves, echoes, count) = (role == "serve", test == "echo", count.parse::<u32>()?);
    let stream =
        if serves { TcpListener::bind(address)?.accept()?.0 } else { TcpStream::connect(address)? };
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    let carry = |receives: bool, bytes: &mut [u8]| {
        spin(bytes, |rest| if receives { (&stream).read(rest) } else { (&stream).write(rest) })
    };
    let mut message = vec![b'v'; size.parse()?];
    let mut round = |count| -> io::Result<_> {
        let began = Instant::now();
        for _ in 0..count {
            carry(serves, &mut message)?;
            if echoes {
                carry(!serves, &mut message)?;
            }
        }
        carry(!serves, &mut [0]).map(|()| began.elapsed())
    };
    round(count / 4)?;
    let legs = f64::from(count) * if echoes { 2.0 } else { 1.0 };
    println!("{}", round(count)?.as_secs_f64() / legs);
    Ok(())
}
