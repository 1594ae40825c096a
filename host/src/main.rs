fn main() -> std::process::ExitCode {
    hwtrace::cli::main(std::env::args_os().collect()).into()
}
