//! The `tracer` command. `lib.rs` draws the pipeline, and `commands` runs it.

fn main() -> std::process::ExitCode {
    tracer::commands::main()
}
