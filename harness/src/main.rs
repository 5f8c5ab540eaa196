//! The `planebench` command.

fn main() -> std::process::ExitCode {
    planebench::cli::main().into()
}
