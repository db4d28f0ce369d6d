//! The requests of `host/libssl`, and the replies. `README.md` has the format.

use anyhow::{Context, Result, bail};

/// The most that a request may weigh, without the length before it.
pub const MAX_REQUEST_LEN: usize = 512 << 10;

/// What the caller wants of one connection.
pub enum Request<'a> {
    /// Begin it with these first records.
    Open(Wishes<'a>, &'a [u8]),
    /// Take these records from the peer.
    Receive(&'a [u8]),
    /// Encrypt this.
    Send(&'a [u8]),
    /// Make a `close_notify`.
    Close,
    /// Drop it. This has no reply.
    Forget,
}

/// What the server's configuration and callbacks have chosen for a connection.
pub struct Wishes<'a> {
    /// The bits of [`flag`].
    pub flags: u8,
    /// How many tickets a TLS 1.3 client gets.
    pub tickets: u8,
    /// For how many seconds a session can be resumed.
    pub lifetime: u32,
    /// Cipher suites, as in a ClientHello.
    pub suites: &'a [u8],
    /// Groups, likewise.
    pub groups: &'a [u8],
    /// Certificates in DER. None stands for the one with the node's evidence.
    pub chain: Vec<&'a [u8]>,
    /// The names of the CAs whose certificates clients should show.
    pub authorities: Vec<&'a [u8]>,
    /// The OCSP response to staple, or nothing.
    pub staple: &'a [u8],
    /// The application protocol, or nothing.
    pub protocol: &'a [u8],
}

/// The bits of [`Wishes::flags`].
#[allow(missing_docs)]
pub mod flag {
    pub const TLS_1_2: u8 = 1;
    pub const TLS_1_3: u8 = 2;
    pub const SERVER_ORDER: u8 = 4;
    pub const TICKETS: u8 = 8;
    pub const CACHE: u8 = 16;
    pub const ASK_CERTIFICATE: u8 = 32;
    pub const NEED_CERTIFICATE: u8 = 64;
}

impl Wishes<'_> {
    /// Whether the caller has set `flag`.
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk().context("the request is cut short")?;
        self.0 = rest;
        Ok(*taken)
    }

    fn field(&mut self) -> Result<&'a [u8]> {
        let len = u32::from_be_bytes(self.take()?) as usize;
        self.0.split_off(..len).context("a field is cut short")
    }

    fn list(&mut self) -> Result<Vec<&'a [u8]>> {
        let mut list = Reader(self.field()?);
        std::iter::from_fn(|| (!list.0.is_empty()).then(|| list.field())).collect()
    }
}

/// The connection's number, and the request.
pub fn parse(bytes: &[u8]) -> Result<(u32, Request<'_>)> {
    let mut reader = Reader(bytes);
    let ([kind], id) = (reader.take()?, u32::from_be_bytes(reader.take()?));
    let request = match kind {
        1 => {
            let [flags, tickets] = reader.take()?;
            let wishes = Wishes {
                flags,
                tickets,
                lifetime: u32::from_be_bytes(reader.take()?),
                suites: reader.field()?,
                groups: reader.field()?,
                chain: reader.list()?,
                authorities: reader.list()?,
                staple: reader.field()?,
                protocol: reader.field()?,
            };
            Request::Open(wishes, reader.0)
        }
        2 => Request::Receive(reader.0),
        3 => Request::Send(reader.0),
        4 => Request::Close,
        5 => Request::Forget,
        _ => bail!("there is no request {kind}"),
    };
    Ok((id, request))
}

/// Where a connection stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It needs more records.
    Handshaking,
    /// It carries data.
    Open,
    /// The peer has sent `close_notify`.
    Closed,
    /// It is gone, and the note says why.
    #[default]
    Failed,
    /// The note has the client's certificates. The caller answers with an alert's number, or 0.
    Asking,
}

/// All that ever leaves the enclave for a caller.
#[derive(Default)]
pub struct Reply {
    /// Where the connection stands.
    pub state: State,
    /// Whether it resumes a session.
    pub is_resumed: bool,
    /// The peer's fatal alert, or 0.
    pub alert: u8,
    /// The version, cipher suite and group, or 0 while unknown.
    pub agreed: [u16; 3],
    /// The cause of a failure, or the client's certificates as a list.
    pub note: Vec<u8>,
    /// From the peer.
    pub plaintext: Vec<u8>,
    /// For the peer.
    pub records: Vec<u8>,
}

impl Reply {
    /// What goes before the note, the plaintext and the records.
    pub fn head(&self) -> Vec<u8> {
        let mut head = Vec::with_capacity(21);
        head.extend([self.state as u8, self.is_resumed.into(), self.alert]);
        head.extend(self.agreed.iter().flat_map(|number| number.to_be_bytes()));
        let parts = [&self.note, &self.plaintext, &self.records];
        head.extend(parts.iter().flat_map(|part| (part.len() as u32).to_be_bytes()));
        head
    }
}

/// Puts its length before each item.
pub fn list<T: AsRef<[u8]>>(items: impl IntoIterator<Item = T>) -> Vec<u8> {
    let field = |item: &[u8]| [&(item.len() as u32).to_be_bytes(), item].concat();
    items.into_iter().flat_map(|item| field(item.as_ref())).collect()
}
