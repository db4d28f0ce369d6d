//! The bounds on what strangers can make the stack hold, and for how long.

use smoltcp::time::Duration;

/// Handshakes that are remembered. From half as many on, ever more get a SYN cookie instead.
pub const HALF_OPEN: usize = 2048;
/// The longest backlog of a listener, as Linux's `somaxconn`.
pub const BACKLOG: usize = 4096;
/// Connections that go on after the program has closed them. Further ones are reset.
pub const ORPHANS: usize = 16 << 10;
/// Connections in TIME-WAIT. The oldest makes way.
pub const TIME_WAIT: usize = 32 << 10;
/// Packets that wait for the wire outside any connection's buffer. Further ones are lost.
pub const QUEUED_PACKETS: usize = 8192;

/// The receive window of a new connection, and the least that any may have unacknowledged.
pub const FIRST_WINDOW: usize = 64 << 10;
/// The largest buffer of a connection, in each direction.
pub const BUFFER: usize = 2 << 20;
/// When all buffers together reach this, only what the sockets' own windows allow is added.
pub const ALL_BUFFERS: usize = 256 << 20;

/// How long a stranger has to finish a handshake, as in Linux.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(63);
/// How long `connect` tries, as in Linux.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(127);
/// How long a peer that owes an acknowledgement may be silent, about as in Linux.
pub const SILENCE_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// How long data out of order is kept while the stream makes little progress towards it.
pub const GAP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an orphan may make no progress, and how long TIME-WAIT lasts.
pub const LINGER: Duration = Duration::from_secs(60);
