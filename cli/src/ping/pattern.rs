//! Message contents that differ by round and by place, so that stale or moved bytes show.

use crate::common::{Failure, Result};

fn word(round: u64, index: usize) -> [u8; 8] {
    let mixed = (round.rotate_left(32) ^ index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // The first byte is the round's own, so that even the shortest messages differ.
    ((mixed ^ mixed >> 29) << 8 | round & 0xff).to_le_bytes()
}

pub fn fill(message: &mut [u8], round: u64) {
    for (index, chunk) in message.chunks_mut(8).enumerate() {
        chunk.copy_from_slice(&word(round, index)[..chunk.len()]);
    }
}

pub fn check(echo: &[u8], size: usize, round: u64) -> Result {
    const REMEDY: &str = "check that the server is `verbatim serve`; if so, suspect the device";
    if echo.len() != size {
        return Err(Failure::new(
            format_args!("{} bytes came back, not {size}", echo.len()),
            REMEDY,
        ));
    }
    for (index, chunk) in echo.chunks(8).enumerate() {
        let sent = word(round, index);
        if *chunk != sent[..chunk.len()] {
            let offset = index * 8 + chunk.iter().zip(sent).take_while(|(a, b)| *a == b).count();
            return Err(Failure::new(format_args!("byte {offset} came back changed"), REMEDY));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_missing_moved_or_stale_byte_is_found() {
        let mut message = [0; 27];
        fill(&mut message, 5);
        assert_eq!(check(&message, 27, 5), Ok(()));
        for offset in 0..message.len() {
            let mut echo = message;
            echo[offset] ^= 1;
            let failure = check(&echo, 27, 5).unwrap_err().to_string();
            assert!(failure.contains(&format!("byte {offset} ")), "{failure}");
        }
        assert!(check(&message[..26], 27, 5).is_err());
        assert!(check(&message[8..], 19, 5).is_err());
        assert!(check(&message[..1], 1, 6).is_err());
    }
}
