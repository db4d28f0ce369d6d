//! Tickets and cached sessions. Both stay with the enclave, which all of a server's workers share.
//!
//! Each is labelled with the site that made it and its time, so that a session from a site that asks
//! for no certificate opens no site that does. rustls itself insists on the same server name.

use std::sync::{Arc, OnceLock};

use rustls::pki_types::UnixTime;
use rustls::server::{ProducesTickets, StoresServerSessions};
use tunic_attest::crypto::sha256;

use crate::Keeper;
use crate::wire::{Wishes, flag};

/// A session holds the client's certificates. A larger one is not cached.
const MAX_CACHED_LEN: usize = 16 << 10;

#[derive(Debug)]
pub struct Resumption {
    keeper: Arc<Keeper>,
    site: [u8; 32],
    lifetime: u32,
    flags: u8,
    /// When the session that this connection resumes was made. A new ticket does not prolong it.
    inherited: OnceLock<[u8; 8]>,
}

impl Resumption {
    pub fn new(keeper: &Arc<Keeper>, wishes: &Wishes) -> Self {
        let demands = [wishes.flags & (flag::ASK_CERTIFICATE | flag::NEED_CERTIFICATE)];
        let mut site = vec![&demands[..]];
        site.extend(wishes.chain.first().into_iter().chain(&wishes.authorities));
        let lifetime = wishes.lifetime.min(keeper.tickets.lifetime());
        Self {
            keeper: keeper.clone(),
            site: sha256(&site),
            lifetime,
            flags: wishes.flags,
            inherited: OnceLock::new(),
        }
    }

    fn label(&self, session: &[u8]) -> Vec<u8> {
        let now = UnixTime::now().as_secs().to_be_bytes();
        [&self.site[..], self.inherited.get().unwrap_or(&now), session].concat()
    }

    fn check(&self, labelled: Vec<u8>) -> Option<Vec<u8>> {
        let (made, session) = labelled.strip_prefix(&self.site)?.split_first_chunk()?;
        let age = UnixTime::now().as_secs().abs_diff(u64::from_be_bytes(*made));
        (age <= self.lifetime.into()).then(|| {
            self.inherited.get_or_init(|| *made);
            session.into()
        })
    }
}

impl ProducesTickets for Resumption {
    fn enabled(&self) -> bool {
        self.flags & flag::TICKETS != 0
    }

    fn lifetime(&self) -> u32 {
        self.lifetime
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.keeper.tickets.encrypt(&self.label(session))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.check(self.enabled().then(|| self.keeper.tickets.decrypt(ticket))??)
    }
}

impl StoresServerSessions for Resumption {
    fn can_cache(&self) -> bool {
        self.flags & flag::CACHE != 0
    }

    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        let fits = self.can_cache() && session.len() <= MAX_CACHED_LEN;
        fits && self.keeper.sessions.put(id, self.label(&session))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.check(self.can_cache().then(|| self.keeper.sessions.get(id))??)
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.check(self.can_cache().then(|| self.keeper.sessions.take(id))??)
    }
}
