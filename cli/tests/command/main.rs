//! The built command, as a user runs it. What needs a device is in the lab's scenarios.

mod bench;
mod doctor;
mod ping;
mod replay;
mod sim;
mod tcp;
mod usage;

use std::path::Path;
use std::process::Command;

/// How a run ended.
#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

/// The command, with the words of `arguments`.
fn verbatim(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_verbatim"));
    command.args(arguments.split_whitespace());
    command
}

/// The same on a host whose libibverbs cannot be loaded, whatever this one has.
fn verbatim_without_libraries(arguments: &str) -> Command {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("broken-libraries");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("libibverbs.so.1"), "").unwrap();
    let mut command = verbatim(arguments);
    command.env("LD_LIBRARY_PATH", folder);
    command
}

fn run(mut command: Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ran { status: output.status.code(), stdout, stderr }
}

impl Ran {
    #[track_caller]
    fn succeeded(self) -> Self {
        assert!(self.status == Some(0) && self.stderr.is_empty(), "{self:#?}");
        self
    }

    /// Status 1, and on stderr one error and one remedy, with these words in them.
    #[track_caller]
    fn failed(self, cause: &str, remedy: &str) -> Self {
        let has = |label, words| {
            let mut lines = self.stderr.lines().filter_map(|line| line.strip_prefix(label));
            lines.next().is_some_and(|line: &str| line.contains(words)) && lines.next().is_none()
        };
        assert!(
            self.status == Some(1) && has("error: ", cause) && has("remedy: ", remedy),
            "{self:#?}"
        );
        self
    }

    #[track_caller]
    fn json(&self) -> serde_json::Value {
        assert_eq!(self.stdout.lines().count(), 1, "{self:#?}");
        serde_json::from_str(&self.stdout).unwrap()
    }
}
