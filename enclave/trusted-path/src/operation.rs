//! What a session can ask of the module, and what the answers mean.

use parity_scale_codec::Decode;
use zeroize::Zeroizing;

use crate::PathFault;
use crate::fault::check;
use crate::session::Payload;

const DATA_AT: usize = 4;
/// The most data in a request or a reply, and so the longest line.
pub const MAX_DATA_LEN: usize = 92;

/// The module's operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Take a [`Reading`].
    Clock = 1,
    /// Read a line from the keyboard.
    Input,
    /// Write to the serial port.
    Print,
    /// Set the owner and the melody.
    Enrol,
    /// Let a client use the keyboard and the serial port.
    Allow,
    /// Undo that.
    Revoke,
    /// Name one allowed client.
    List,
    /// End the session.
    Close,
}

/// Why the module did not do what was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Status {
    #[error("the firmware does not understand the request")]
    BadRequest,
    #[error("the firmware does not allow this key to do that")]
    NotAllowed,
    #[error("no Enter came in time")]
    TimedOut,
    #[error("a CPU did not enter SMM, and could be listening; bring every CPU online")]
    CpuMissing,
    #[error("the keyboard, the serial port or the TPM does not answer the firmware")]
    NoDevice,
    #[error("that is past the firmware's limit of 92 characters in a line, or 8 nodes")]
    TooLong,
    #[error("Escape was pressed")]
    Escape,
}

impl Operation {
    /// The payload that asks for this.
    pub fn request(self, data: &[u8]) -> Result<Payload, PathFault> {
        check(data.len() <= MAX_DATA_LEN, PathFault::Refused(Status::TooLong))?;
        let mut payload = Payload::new([0; DATA_AT + MAX_DATA_LEN]);
        (payload[0], payload[2]) = (self as u8, data.len() as u8);
        payload[DATA_AT..][..data.len()].copy_from_slice(data);
        Ok(payload)
    }

    /// The data of its reply.
    pub fn reply(self, payload: &Payload) -> Result<Zeroizing<Vec<u8>>, PathFault> {
        let data = payload[DATA_AT..].get(..payload[2].into()).filter(|_| payload[0] == self as u8);
        let data = data.ok_or(PathFault::Malformed("the firmware's reply"))?;
        Err(PathFault::Refused(match payload[1] {
            0 => return Ok(data.to_vec().into()),
            2 => Status::NotAllowed,
            3 => Status::TimedOut,
            4 => Status::CpuMissing,
            5 => Status::NoDevice,
            6 => Status::TooLong,
            7 => Status::Escape,
            _ => Status::BadRequest,
        }))
    }
}

/// The firmware's timers, at some moment between a request and its reply. Counts run from boot.
///
/// The firmware sends the fields in this order, each in little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Decode)]
pub struct Reading {
    /// The time since the module started.
    pub elapsed: u64,
    /// The RTC then, in seconds since 1970; 0 if it was invalid.
    pub rtc_at_boot: u64,
    /// How often the TSC failed its checks. Elapsed time does not hold across one of these.
    pub breaks: u32,
    /// How often the HPET alone disagreed.
    pub hpet_faults: u32,
    /// How often the ACPI PM timer alone did.
    pub pm_faults: u32,
    /// How often the RTC did.
    pub rtc_faults: u32,
}

impl Reading {
    /// Reads the data of a reply to [`Operation::Clock`].
    pub fn parse(mut data: &[u8]) -> Result<Self, PathFault> {
        Self::decode(&mut data).map_err(|_| PathFault::Malformed("the firmware's reading"))
    }
}
