//! The program of secureTCP's enclave. `tunic run` starts it beside a node that has a tunnel.

fn main() -> std::process::ExitCode {
    tunic_stack::run(tunic_stack::new_stack)
}
