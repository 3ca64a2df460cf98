fn main() -> std::process::ExitCode {
    quorate::Program::new().main()
}
