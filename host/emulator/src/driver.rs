//! `/dev/sgx_enclave`: ECREATE, EADD, EEXTEND and EINIT, as Linux offers them. There is no EDMM.

use std::io;

use libc::{EACCES, EBUSY, EINVAL, EIO, ENOTTY, EPERM};
use openssl::sha::Sha256;
use tunic_attest::SimulatedCpu;

use crate::enclave::*;
use crate::sigstruct::Sigstruct;
use crate::tracee::{Memory, number};

const CREATE: u32 = 0x4008_a400;
const ADD_PAGES: u32 = 0xc030_a401;
const INIT: u32 = 0x4008_a402;

fn require(condition: bool, errno: i32) -> io::Result<()> {
    if condition { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}

/// Carries out an ioctl. The error is the caller's errno.
pub fn ioctl(
    enclave: &mut Option<Enclave>,
    memory: &Memory,
    cpu: &SimulatedCpu,
    request: u32,
    argument: u64,
) -> io::Result<()> {
    match (request, enclave.as_mut()) {
        (CREATE, None) => create(memory, argument).map(|created| *enclave = Some(created)),
        (ADD_PAGES, Some(it)) if it.measuring.is_some() => add_pages(it, memory, argument),
        (INIT, Some(it)) if it.measuring.is_some() => init(it, memory, cpu, argument),
        (CREATE | ADD_PAGES | INIT, _) => require(false, EINVAL),
        _ => require(false, ENOTTY),
    }
}

/// Adds one record of 64 bytes to the measurement, and the bytes that it announces.
fn measure(enclave: &mut Enclave, name: &[u8; 8], fields: [u64; 2], content: &[u8]) {
    if let Some(hash) = &mut enclave.measuring {
        let record = [*name, fields[0].to_le_bytes(), fields[1].to_le_bytes()];
        for part in [record.as_flattened(), &[0; 40], content] {
            hash.update(part);
        }
    }
}

fn create(memory: &Memory, argument: u64) -> io::Result<Enclave> {
    let [secs] = memory.read_words(argument)?;
    let [size, base, frame_and_misc, _, _, _, flags, xfrm] = memory.read_words(secs)?;
    let (frame_pages, misc) = (frame_and_misc & 0xffff_ffff, (frame_and_misc >> 32) as u32);
    require(size >= 2 * PAGE && size.is_power_of_two() && base.is_multiple_of(size), EIO)?;
    require(base.saturating_add(size) <= ADDRESS_LIMIT && frame_pages > 0, EIO)?;
    require(flags & (FLAG_INIT | FLAG_MODE64BIT) == FLAG_MODE64BIT, EIO)?;
    require(xfrm & 3 == 3 && misc & !MISC_EXINFO == 0, EIO)?;
    let mut enclave = Enclave {
        base,
        size,
        ssa_frame_len: frame_pages * PAGE,
        identity: Identity { flags, xfrm, misc, ..Identity::default() },
        pages: vec![0; (size / PAGE) as usize],
        threads: Vec::new(),
        measuring: Some(Sha256::new()),
    };
    // The frame's size takes four bytes, and the enclave's the next eight.
    measure(&mut enclave, b"ECREATE\0", [frame_pages | size << 32, size >> 32], &[]);
    Ok(enclave)
}

fn add_pages(enclave: &mut Enclave, memory: &Memory, argument: u64) -> io::Result<()> {
    const TYPE_TCS: u64 = 1;
    const TYPE_REGULAR: u64 = 2;
    const MEASURE: u64 = 1;
    let [source, start, len, secinfo, flags] = memory.read_words(argument)?;
    let [secinfo, reserved @ ..] = memory.read_words::<8>(secinfo)?;
    let (is_tcs, access) = (secinfo == TYPE_TCS << 8, secinfo as u8);
    let is_regular = secinfo >> 8 == TYPE_REGULAR && access <= ACCESS;
    require((is_tcs || is_regular) && access & (READ | WRITE) != WRITE, EINVAL)?;
    require((source | start | len).is_multiple_of(PAGE) && reserved == [0; 7], EINVAL)?;
    require(len > 0 && start.saturating_add(len) <= enclave.size, EINVAL)?;

    for offset in (start..start + len).step_by(PAGE as usize) {
        let bits = &mut enclave.pages[(offset / PAGE) as usize];
        require(*bits == 0, EBUSY)?;
        *bits = IS_ADDED | if is_tcs { IS_TCS } else { access };
        measure(enclave, b"EADD\0\0\0\0", [offset, secinfo], &[]);
        // Gramine leaves only zeros unmeasured. They are gigabytes, so they stay untouched.
        if flags & MEASURE == 0 && !is_tcs {
            continue;
        }
        let mut page = memory.read::<{ PAGE as usize }>(source + (offset - start))?;
        if is_tcs {
            add_tcs(enclave, offset, &mut page);
        } else if page != [0; _] {
            memory.write(enclave.base + offset, &page)?;
        }
        for (index, chunk) in (0..).zip(page.chunks(256)).filter(|_| flags & MEASURE != 0) {
            measure(enclave, b"EEXTEND\0", [offset + 256 * index, 0], chunk);
        }
    }
    memory.write_words(argument + 40, [len])
}

fn add_tcs(enclave: &mut Enclave, offset: u64, page: &mut [u8]) {
    // EADD clears DBGOPTIN and CSSA.
    page[8] &= !1;
    page[24..28].fill(0);
    let address = |at: usize| enclave.base.wrapping_add(number(&page[at..at + 8]));
    enclave.threads.push(Tcs {
        address: enclave.base + offset,
        entry: address(32),
        fs: address(48),
        gs: address(56),
        ssa: address(16),
        nssa: number(&page[28..32]),
        cssa: 0,
        is_busy: false,
    });
}

fn init(
    enclave: &mut Enclave,
    memory: &Memory,
    cpu: &SimulatedCpu,
    argument: u64,
) -> io::Result<()> {
    let [sigstruct] = memory.read_words(argument)?;
    let sigstruct = Sigstruct(memory.read(sigstruct)?);
    // The other flags need a descriptor of /dev/sgx_provision.
    require(enclave.identity.flags & !(FLAG_DEBUG | FLAG_MODE64BIT) == 0, EACCES)?;
    let mrenclave = enclave.measuring.take().map(Sha256::finish).unwrap_or_default();
    let identity = sigstruct.admit(Identity { mrenclave, ..enclave.identity }).map_err(|code| {
        eprintln!("tunic-emulator: EINIT fails with {code}");
        io::Error::from_raw_os_error(EPERM)
    })?;
    // A host is free to sign an enclave again with other flags. A CPU's file can ask for that.
    enclave.identity = Identity { flags: identity.flags | cpu.flags(), ..identity };
    Ok(())
}

/// What a mapping of the device may allow, if the pages permit `wanted` at all.
pub fn protection(enclave: &Enclave, address: u64, len: u64, wanted: u8) -> io::Result<u8> {
    let mut granted = wanted;
    for at in (address..address.saturating_add(len)).step_by(PAGE as usize) {
        let bits = enclave.page(at).ok_or(io::Error::from_raw_os_error(EACCES))?;
        let most = if bits & IS_TCS != 0 { READ | WRITE } else { bits & ACCESS };
        require(bits == 0 || wanted & !most == 0, EACCES)?;
        granted &= bits;
    }
    Ok(granted)
}
