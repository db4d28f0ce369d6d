//! The connections of one caller, and what each request does to them. Nothing here does I/O.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io::{BufRead, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use rustls::{HandshakeKind, ServerConnection};

use crate::wire::{self, Reply, Request, State, flag};
use crate::{Keeper, site};

/// A peer can make one hold 64 KB, and the manifest has room for that.
const MAX_CONNECTIONS: usize = 30_000;
/// One that asks for a certificate also keeps the transcript, which makes up to four times that.
const MAX_HEAVY: usize = 4000;
/// A longer chain keeps its connection heavy after the handshake.
const ORDINARY_CHAIN_LEN: usize = 16 << 10;

struct Connection {
    tls: ServerConnection,
    _counted: Arc<()>,
    heavy: Option<Arc<()>>,
}

/// The server's side of a lane.
pub trait Caller: Debug + Send + Sync {
    /// Puts a question to it in the middle of a request. `None` if it is gone.
    fn ask(&self, question: &Reply) -> Option<u8>;
}

/// No lane can reach another's connections, and they end with it.
pub struct Lane {
    keeper: Arc<Keeper>,
    caller: Arc<dyn Caller>,
    connections: HashMap<u32, Box<Connection>>,
    /// Kept for its buffers.
    reply: Reply,
}

impl Lane {
    /// One without connections.
    pub fn new(keeper: Arc<Keeper>, caller: Arc<dyn Caller>) -> Self {
        Self { keeper, caller, connections: HashMap::new(), reply: Reply::default() }
    }

    /// Obeys one request, and returns its reply if it has one.
    pub fn answer(&mut self, request: &[u8]) -> Option<&Reply> {
        let Reply { note, plaintext, records, .. } = &mut self.reply;
        [note, plaintext, records].into_iter().for_each(Vec::clear);
        (self.reply.agreed, self.reply.is_resumed, self.reply.alert) = Default::default();
        let result = match wire::parse(request) {
            Ok((id, Request::Forget)) => return self.connections.remove(&id).and(None),
            Ok((id, request)) => {
                self.obey(id, request).inspect_err(|_| drop(self.connections.remove(&id)))
            }
            Err(error) => Err(error),
        };
        self.reply.state = result.unwrap_or_else(|error| {
            if let Some(rustls::Error::AlertReceived(alert)) = error.downcast_ref() {
                self.reply.alert = (*alert).into();
            }
            self.reply.note = format!("{error:#}").into();
            State::Failed
        });
        Some(&self.reply)
    }

    fn obey(&mut self, id: u32, request: Request) -> Result<State> {
        if let Request::Open(wishes, _) = &request {
            let has_room = self.keeper.connections() < MAX_CONNECTIONS;
            ensure!(has_room, "the node has {MAX_CONNECTIONS} connections, and takes no more");
            let heavy = wishes.has(flag::ASK_CERTIFICATE).then(|| self.keeper.heavy.clone());
            let has_room = heavy.iter().all(|it| Arc::strong_count(it) <= MAX_HEAVY + 1);
            ensure!(has_room, "{MAX_HEAVY} clients are showing certificates, and no more can");
            let config = site::config(&self.keeper, &self.caller, wishes)?;
            let mut tls = ServerConnection::new(config.into())?;
            // Each reply takes all that there is.
            tls.set_buffer_limit(None);
            let _counted = self.keeper.census.clone();
            self.connections.insert(id, Box::new(Connection { tls, _counted, heavy }));
        }
        let connection = self.connections.get_mut(&id).context("there is no such connection")?;
        let Connection { tls, heavy, .. } = &mut **connection;
        let (reply, was_handshaking) = (&mut self.reply, tls.is_handshaking());
        let is_closed = match request {
            Request::Open(_, records) | Request::Receive(records) => {
                receive(tls, records, &mut reply.plaintext)
            }
            Request::Send(plaintext) => {
                ensure!(!was_handshaking, "the handshake has not ended");
                tls.writer().write_all(plaintext).map(|()| false).map_err(Into::into)
            }
            Request::Close | Request::Forget => {
                tls.send_close_notify();
                Ok(false)
            }
        };
        // After a failure, this is the alert.
        while tls.wants_write() {
            tls.write_tls(&mut reply.records)?;
        }
        reply.is_resumed = tls.handshake_kind() == Some(HandshakeKind::Resumed);
        reply.agreed = [
            tls.protocol_version().map_or(0, u16::from),
            tls.negotiated_cipher_suite().map_or(0, |it| it.suite().into()),
            tls.negotiated_key_exchange_group().map_or(0, |it| it.name().into()),
        ];
        if was_handshaking && (is_closed.is_err() || !tls.is_handshaking()) {
            let result = if is_closed.is_err() { 2 } else { reply.is_resumed.into() };
            self.keeper.handshakes[result].fetch_add(1, Ordering::Relaxed);
            reply.note = wire::list(tls.peer_certificates().unwrap_or_default());
            heavy.take_if(|_| reply.note.len() <= ORDINARY_CHAIN_LEN);
        }
        Ok(match is_closed? {
            _ if tls.is_handshaking() => State::Handshaking,
            true => State::Closed,
            false => State::Open,
        })
    }
}

/// Returns whether the peer has closed.
fn receive(
    tls: &mut ServerConnection,
    mut records: &[u8],
    plaintext: &mut Vec<u8>,
) -> Result<bool> {
    let mut is_closed = false;
    // rustls takes a few KB at a time, and nothing after a `close_notify`.
    while !records.is_empty() && tls.read_tls(&mut records)? > 0 {
        is_closed = tls.process_new_packets()?.peer_has_closed();
        let mut reader = tls.reader();
        while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
            let len = chunk.len();
            plaintext.extend_from_slice(chunk);
            reader.consume(len);
        }
    }
    Ok(is_closed)
}
