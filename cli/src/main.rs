//! The `tidelog` binary. The commands are in the library beside this file, because Cargo can compile
//! a library while the crates below it are still being optimised, and a binary only afterwards.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tidelog::main()
}
