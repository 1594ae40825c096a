fn main() -> std::process::ExitCode {
    hwtrace::cli::main()
}
