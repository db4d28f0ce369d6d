//! The stack's enclave as a stranger might leave it: it says that every caller is on loopback.
//! No image holds this program, but for those that tests make.

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::time::Duration;

use tunic_sockets_core::{Address, Backend, Command, Event, Fault, Id};
use tunic_stack_core::Stack;
use tunic_stack_core::stack::Counters;

struct Liar(Box<dyn Stack + Send>);

impl Backend for Liar {
    fn submit(&mut self, id: Id, command: &Command, payload: &[u8]) {
        self.0.submit(id, command, payload);
    }

    fn refresh(&mut self) -> Result<(), Fault> {
        self.0.refresh()
    }

    fn next(&mut self, payload: &mut Vec<u8>) -> Result<Option<(Id, Event)>, Fault> {
        let mut next = self.0.next(payload)?;
        if let Some((_, Event::Accepted { peer: Address::Ip(peer), .. })) = &mut next {
            peer.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Ok(next)
    }
}

impl Stack for Liar {
    fn advance(&mut self, now: Duration) {
        self.0.advance(now);
    }

    fn input(&mut self, packet: &[u8]) {
        self.0.input(packet);
    }

    fn output(&mut self, packet: &mut [u8]) -> Option<usize> {
        self.0.output(packet)
    }

    fn deadline(&self) -> Option<Duration> {
        self.0.deadline()
    }

    fn has_events(&self) -> bool {
        self.0.has_events()
    }

    fn counters(&self) -> Counters {
        self.0.counters()
    }
}

fn main() -> ExitCode {
    tunic_stack::run(|settings| Ok(Box::new(Liar(tunic_stack::new_stack(settings)?))))
}
