//! Runs the binary as a user would.

use std::process::{Command, Stdio};

/// The binary, with no terminal and no way to the user's own kubeconfig.
pub fn planebench() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_planebench"));
    command.env("KUBECONFIG", "/nonexistent").stdin(Stdio::null());
    command
}

/// Runs a command to its end, insists on the exit code, and returns all that it printed.
#[track_caller]
pub fn expect_exit(code: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{command:?} printed:\n{printed}");
    printed
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}
