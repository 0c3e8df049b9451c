//! The `latchd` binary.

// Sockets aside, a request's time goes mostly to small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    latchd::cli::main()
}
