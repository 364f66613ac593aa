//! Replays the committed corpus, with no fuzzer.

use std::fs;
use std::path::Path;

fn replay(target: &str, body: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!files.is_empty());
    for path in files {
        println!("{}", path.display());
        body(&fs::read(path).unwrap());
    }
}

macro_rules! targets {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn the_corpus_gives_no_finding() {
                super::replay(stringify!($name), crate::$name);
            }
        }
    )*};
}

targets!(channels, engine, frames, handshake, iwarp, lifecycle, trace);
