//! Stands in for Intel's aesmd and its quoting enclave: turns this CPU's reports into quotes.

use std::fs::{self, Permissions};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use tunic_aesm::message::{self, Answer, Request, Response};
use tunic_attest::SimulatedCpu;

use crate::keys;

const UNEXPECTED_ERROR: u32 = 1;

pub fn listen(socket: &str) -> Result<UnixListener> {
    let address = match socket.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(socket),
    };
    let listener = address.and_then(|it| UnixListener::bind_addr(&it));
    let listener = listener.with_context(|| format!("cannot listen on {socket}"))?;
    if listener.local_addr()?.as_pathname().is_some() {
        fs::set_permissions(socket, Permissions::from_mode(0o777))?;
    }
    Ok(listener)
}

/// Answers on threads of its own, for as long as the process lives.
pub fn serve(listener: UnixListener, cpu: SimulatedCpu, fault: Option<PathBuf>) {
    thread::spawn(move || {
        thread::scope(|scope| {
            for stream in listener.incoming().flatten() {
                scope.spawn(|| answer(stream, &cpu, fault.as_deref()));
            }
        })
    });
}

/// The error that the file `fault` asks for. While it asks for none, this hangs.
fn staged_error(fault: &Path) -> Option<u32> {
    loop {
        match fs::read_to_string(fault).ok()?.trim().parse() {
            Ok(code) => return Some(code),
            Err(_) => thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn answer(mut stream: UnixStream, cpu: &SimulatedCpu, fault: Option<&Path>) -> Result<()> {
    let request: Request = message::read(&mut stream)?;
    let staged = fault.and_then(staged_error);
    let reply = |content: Result<Vec<u8>>| match (staged, content) {
        (None, Ok(content)) => Answer { error_code: 0, content: Some(content) },
        _ => Answer { error_code: staged.unwrap_or(UNEXPECTED_ERROR), content: None },
    };
    let target = keys::target_of(&cpu.qe_report.0);
    let response = Response {
        init_quote_ex: request.init_quote_ex.map(|_| reply(Ok(target.into()))),
        get_quote_ex: request.get_quote_ex.map(|it| reply(quote(cpu, &it.report, it.buf_size))),
    };
    Ok(message::write(&mut stream, &response)?)
}

fn quote(cpu: &SimulatedCpu, report: &[u8], len: u32) -> Result<Vec<u8>> {
    let (report, target) = (report.try_into()?, keys::target_of(&cpu.qe_report.0));
    anyhow::ensure!(keys::mac(cpu, &target, report)? == report[416..], "it is not for us");
    let mut quote = cpu.quote(&report[..384])?;
    // Intel's pads a quote to the size of the caller's buffer.
    quote.resize(u16::try_from(len)?.into(), 0);
    Ok(quote)
}
