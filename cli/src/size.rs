//! A number of bytes as people type it.

/// Parses `4096`, `20MB` or `16 KiB`, up to `most`.
pub fn up_to(most: u32) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| {
        if text.trim_end().ends_with(['k', 'K', 'm', 'M', 'g', 'G']) {
            return Err(
                "that could be a power of 1000 or of 1024: write kB or KiB, MB or MiB".into()
            );
        }
        let bytes =
            parse_size::parse_size(text.trim()).or(Err("write bytes as in 4096, 20MB or 16KiB"))?;
        u32::try_from(bytes)
            .ok()
            .filter(|&it| it <= most)
            .ok_or(format!("the most is {most} bytes"))
    }
}
