//! `epoll`, `poll` and `select` over our sockets and the program's other descriptors together.
//!
//! The C library waits for the others and for the bells. Our sockets never reach it.

use std::ffi::c_int;
use std::time::Duration;

use libc::{
    EBADF, EFAULT, EINVAL, POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, epoll_event,
    fd_set, nfds_t, pollfd, sigset_t, timeval,
};
use tunic_sockets_core::Errno;
use tunic_sockets_core::channel::Urgency;

use crate::clock::{self, across};
use crate::layer::{self, Layer, with};
use crate::sleep::{Bells, sleep};
use crate::{checked, descriptors, real, returned};

/// Mark the bells among a program's own events. No pointer or descriptor has these values.
const BELLS: [u64; 2] = [0xbe11_be11_be11_be11, 0xbe11_be11_be11_be12];

/// While our sockets are ready, only one `epoll_wait` in this many leaves the enclave to look at
/// the other descriptors.
const LOOK_OUTSIDE_EVERY: u32 = 8;

/// Counts a timeout down by the coarse clock, whose readings the program needs anyway.
struct Deadline {
    timeout: c_int,
    start: Option<Duration>,
}

impl Deadline {
    fn remaining(&mut self) -> c_int {
        if self.timeout <= 0 {
            return self.timeout;
        }
        let now = clock::coarse();
        let elapsed = now.saturating_sub(*self.start.get_or_insert(now));
        (self.timeout as u128).saturating_sub(elapsed.as_millis()) as _
    }
}

/// Adds the bells to an epoll instance of the C library's.
pub fn listen_for(epoll: c_int, bells: Bells) -> Result<(), Errno> {
    for (bell, mark) in bells.into_iter().zip(BELLS).filter(|(bell, _)| *bell >= 0) {
        let mut event = epoll_event { events: libc::EPOLLIN as u32, u64: mark };
        // SAFETY: the pointer is to a local.
        checked(unsafe { real::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, bell, &mut event) })?;
    }
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_create(size: c_int) -> c_int {
    // SAFETY: it takes no pointer.
    if size > 0 { unsafe { epoll_create1(0) } } else { returned(Err(EINVAL)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_create1(flags: c_int) -> c_int {
    // SAFETY: neither call takes a pointer.
    unsafe {
        let epoll = real::epoll_create1(flags);
        let Some(mut layer) = layer::lock().filter(|_| epoll >= 0) else { return epoll };
        let added =
            descriptors::has_room_for(epoll).and_then(|()| listen_for(epoll, layer.bells()));
        match added {
            Ok(_) => descriptors::set_epoll(epoll),
            Err(_) => drop(real::close(epoll)),
        }
        returned(added.map(|_| epoll))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_ctl(
    epoll: c_int,
    operation: c_int,
    fd: c_int,
    event: *mut epoll_event,
) -> c_int {
    let Some(id) = descriptors::socket(fd) else {
        // SAFETY: the caller keeps this same function's contract.
        return unsafe { real::epoll_ctl(epoll, operation, fd, event) };
    };
    returned(with(|layer| {
        match operation {
            _ if !descriptors::is_epoll(epoll) => Err(EINVAL),
            libc::EPOLL_CTL_DEL => layer.sockets.unwatch(epoll, id),
            libc::EPOLL_CTL_ADD | libc::EPOLL_CTL_MOD => {
                // SAFETY: these two take an event.
                let event = unsafe { event.as_ref() }.ok_or(EFAULT)?;
                let is_new = operation == libc::EPOLL_CTL_ADD;
                layer.wake_sleeper();
                layer.sockets.watch(epoll, id, (event.events, event.u64), is_new)
            }
            _ => Err(EINVAL),
        }
        .map(|()| 0)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(fd: c_int, to: *mut epoll_event, limit: c_int, ms: c_int) -> c_int {
    // SAFETY: the contracts are the same.
    unsafe { epoll_pwait(fd, to, limit, ms, std::ptr::null()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_pwait(
    epoll: c_int,
    events: *mut epoll_event,
    limit: c_int,
    timeout: c_int,
    mask: *const sigset_t,
) -> c_int {
    if !descriptors::is_epoll(epoll) || events.is_null() || limit <= 0 {
        // SAFETY: the caller keeps this same function's contract.
        return across(|| unsafe { real::epoll_pwait(epoll, events, limit, timeout, mask) });
    }
    // SAFETY: the caller has room for `limit` events.
    let events = unsafe { std::slice::from_raw_parts_mut(events, limit as usize) };
    returned(wait_for_events(epoll, events, timeout, mask).map(|count| count as c_int))
}

fn collect(layer: &mut Layer, epoll: c_int, to: &mut [epoll_event]) -> usize {
    layer.pump();
    let mut count = 0;
    layer.sockets.collect(epoll, to.len(), |events, data| {
        to[count] = epoll_event { events, u64: data };
        count += 1;
    });
    layer.end_call(Urgency::Low);
    count
}

fn wait_for_events(
    epoll: c_int,
    events: &mut [epoll_event],
    timeout: c_int,
    mask: *const sigset_t,
) -> Result<usize, Errno> {
    let mut deadline = Deadline { timeout, start: None };
    let mut layer = layer::lock().ok_or(EBADF)?;
    layer.skipped_waits = layer.skipped_waits.saturating_add(1);
    // When the others are due they go first, so that a full array cannot starve them.
    let mut only_look = layer.skipped_waits >= LOOK_OUTSIDE_EVERY;
    layer.has_event_loop = true;
    layer.flush();
    if !only_look && let count @ 1.. = collect(&mut layer, epoll, events) {
        return Ok(count);
    }
    loop {
        let remaining = if only_look { 0 } else { deadline.remaining() };
        let (mut count, mut timed_out) = (0, false);
        layer.skipped_waits = 0;
        layer = sleep(layer, remaining, |timeout| {
            let (start, limit) = (events.as_mut_ptr(), events.len() as c_int);
            // SAFETY: there is room for `limit` events, and the mask is the caller's.
            count = checked(unsafe { real::epoll_pwait(epoll, start, limit, timeout, mask) })? as _;
            timed_out = timeout == remaining && (count == 0 || timeout == 0);
            Ok(BELLS.map(|mark| {
                let bell = events[..count].iter().position(|event| { event.u64 } == mark);
                bell.inspect(|&at| {
                    count -= 1;
                    events[at] = events[count];
                })
                .is_some()
            }))
        })?;
        count += collect(&mut layer, epoll, &mut events[count..]);
        if count > 0 || (timed_out && (!only_look || timeout == 0)) {
            return Ok(count);
        }
        only_look = false;
    }
}

fn poll_entries(entries: &mut [pollfd], timeout: c_int) -> Result<c_int, Errno> {
    let mut deadline = Deadline { timeout, start: None };
    let mut layer = layer::lock().ok_or(EBADF)?;
    // The C library passes over negative descriptors.
    let hide = |entry: &pollfd| descriptors::socket(entry.fd).map_or(entry.fd, |_| -1);
    let mut others: Vec<_> =
        entries.iter().map(|e| pollfd { fd: hide(e), revents: 0, ..*e }).collect();
    let has_others = others.iter().any(|entry| entry.fd >= 0);
    others.extend(layer.bells().map(|fd| pollfd { fd, events: POLLIN, revents: 0 }));
    layer.flush();
    let (mut has_looked, mut timed_out) = (false, false);
    loop {
        layer.pump();
        layer.end_call(Urgency::Low);
        for (entry, other) in entries.iter_mut().zip(&others) {
            let wanted = entry.events | POLLERR | POLLHUP | POLLNVAL;
            let ours = descriptors::socket(entry.fd).map(|id| layer.sockets.readiness(id) as i16);
            entry.revents = ours.map_or(other.revents, |readiness| readiness & wanted);
        }
        let count = entries.iter().filter(|entry| entry.revents != 0).count() as c_int;
        if timed_out || (count > 0 && (has_looked || !has_others)) {
            return Ok(count);
        }
        let remaining = if count > 0 { 0 } else { deadline.remaining() };
        layer = sleep(layer, remaining, |timeout| {
            // SAFETY: the list has this many entries.
            let ready = unsafe { real::poll(others.as_mut_ptr(), others.len() as _, timeout) };
            let is_quiet = checked(ready)? == 0;
            timed_out = count == 0 && timeout == remaining && (is_quiet || timeout == 0);
            Ok([0, 1].map(|bell| others[entries.len() + bell].revents != 0))
        })?;
        has_looked = true;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn poll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int {
    // SAFETY: the caller has `count` entries there, and keeps this same function's contract.
    unsafe {
        if !fds.is_null() {
            let entries = std::slice::from_raw_parts_mut(fds, count as usize);
            if entries.iter().any(|entry| descriptors::socket(entry.fd).is_some()) {
                return returned(poll_entries(entries, timeout));
            }
        }
        across(|| real::poll(fds, count, timeout))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __poll_chk(fds: *mut pollfd, count: nfds_t, ms: c_int, size: usize) -> c_int {
    if count as usize > size / size_of::<pollfd>() {
        std::process::abort();
    }
    // SAFETY: the contracts are the same.
    unsafe { poll(fds, count, ms) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn select(
    count: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> c_int {
    // Each set, what it asks `poll` for, and what else counts as ready.
    let sets = [(read, POLLIN, POLLHUP | POLLERR), (write, POLLOUT, POLLERR), (except, POLLPRI, 0)];
    // A set may be longer than an `fd_set`, so it is taken as words.
    let word = |set: *mut fd_set, fd: c_int| set.cast::<u64>().wrapping_add(fd as usize / 64);
    // SAFETY: each set that is not null has `count` bits, and the timeout is null or valid.
    unsafe {
        let has = |set: *mut fd_set, fd| !set.is_null() && *word(set, fd) >> (fd % 64) & 1 == 1;
        let asked = |fd| sets.iter().filter(|s| has(s.0, fd)).fold(0, |all, s| all | s.1);
        let entries = (0..count).map(|fd| pollfd { fd, events: asked(fd), revents: 0 });
        let mut entries: Vec<_> = entries.filter(|entry| entry.events != 0).collect();
        if entries.iter().all(|entry| descriptors::socket(entry.fd).is_none()) {
            return across(|| real::select(count, read, write, except, timeout));
        }
        let timeout = timeout.as_ref().map_or(-1, |time| {
            let ms = time.tv_sec.saturating_mul(1000).saturating_add((time.tv_usec + 999) / 1000);
            ms.clamp(0, c_int::MAX.into()) as c_int
        });
        returned(poll_entries(&mut entries, timeout).and_then(|_| {
            if entries.iter().any(|entry| entry.revents & POLLNVAL != 0) {
                return Err(EBADF);
            }
            let mut ready = 0;
            for entry in &entries {
                for (set, asks, also) in sets.into_iter().filter(|s| entry.events & s.1 != 0) {
                    match entry.revents & (asks | also) {
                        0 => *word(set, entry.fd) &= !(1 << (entry.fd % 64)),
                        _ => ready += 1,
                    }
                }
            }
            Ok(ready)
        }))
    }
}
