//! When the clock gives up, on a module whose readings the test sets.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair};
use snow::StatelessTransportState;
use tunic_attest::crypto::sha256;
use tunic_attest::policy::TrustedPath;

use super::*;
use crate::boot::PCR_SELECTION;
use crate::crypto::Primitives;
use crate::operation::Operation;
use crate::roughtime::Answer;
use crate::session::Frame;
use crate::{ClientKey, Host};

const BOOT: u64 = 1_800_000_000;

/// An honest host, TPM and module. Its counter moves only in a pause.
struct Machine {
    tpm: EcdsaKeyPair,
    key: ClientKey,
    session: Option<StatelessTransportState>,
    reading: Arc<Mutex<Reading>>,
    counter: u64,
}

impl Machine {
    fn report(&self, nonce: &[u8]) -> Vec<u8> {
        let module_key = self.key.public().0;
        let event = sha256(&[b"tunic-smm-key-v1", &module_key]);
        let pcrs = sha256(&[&sha256(&[&[0; 32], &event])]);
        let head = b"\xffTCG\x80\x18\0\0\0\x20";
        let quote = [&head[..], nonce, &[0; 25], &PCR_SELECTION, &[0, 32], &pcrs].concat();
        let signature = self.tpm.sign(&SystemRandom::new(), &quote).unwrap();
        let (tpm_key, len) = (self.tpm.public_key().as_ref(), (quote.len() as u16).to_be_bytes());
        [tpm_key, &len, &quote, signature.as_ref(), &module_key, &event, &[0; 32]].concat()
    }

    /// Welcomes the first frame, and answers each later one with the reading.
    fn answer(&mut self, mut frame: Frame) -> Result<Frame, snow::Error> {
        let (header, message) = frame.split_at_mut(16);
        // Each kind of answer has the number after that of its question.
        header[0] += 1;
        if let Some(session) = &self.session {
            let Reading { elapsed, rtc_at_boot, breaks, .. } = *self.reading.lock().unwrap();
            let data = [elapsed, rtc_at_boot, breaks.into(), 0].map(u64::to_le_bytes);
            let reply = Operation::Clock.request(data.as_flattened()).unwrap();
            let counter = u64::from_le_bytes(*header.last_chunk().unwrap());
            session.write_message(counter, &*reply, message)?;
        } else {
            let pattern = "Noise_IK_25519_AESGCM_SHA256".parse()?;
            let mut noise = snow::Builder::with_resolver(pattern, Box::new(Primitives))
                .prologue(b"tunic-smm-v1")?
                .local_private_key(&*self.key.0)?
                .build_responder()?;
            noise.read_message(message, &mut [0; 128])?;
            noise.write_message(&[0; 64], message)?;
            self.session = Some(noise.into_stateless_transport_mode()?);
        }
        Ok(frame)
    }
}

impl Host for Machine {
    fn call(&mut self, call: Call, body: &[u8], _: Duration) -> Result<Vec<u8>, PathFault> {
        Ok(match call {
            Call::Attest => self.report(body),
            Call::Frame => self.answer(body.try_into().unwrap()).unwrap().into(),
            _ => unreachable!(),
        })
    }

    fn counter(&self) -> u64 {
        self.counter
    }

    fn pause(&mut self) {
        self.counter += SECOND;
    }
}

/// A clock that has no server, on a machine that has just booted.
fn start(rtc_at_boot: u64, allow_rtc: bool) -> Result<(Clock, Arc<Mutex<Reading>>), PathFault> {
    let random = SystemRandom::new();
    let secret = EcdsaKeyPair::generate_pkcs8(&P256, &random).unwrap();
    let tpm = EcdsaKeyPair::from_pkcs8(&P256, secret.as_ref(), &random).unwrap();
    let reading = Arc::new(Mutex::new(Reading { rtc_at_boot, ..Reading::default() }));
    let key = ClientKey::generate();
    let mut machine = Machine { tpm, key, session: None, reading: reading.clone(), counter: 0 };
    let Measured { firmware, tpm_key, .. } = Firmware::measure(&mut machine)?;
    let (firmware, tpm_keys) = (vec![firmware], vec![tpm_key]);
    let path = TrustedPath { firmware, tpm_keys, owners: vec![], clock: None };
    let firmware = Firmware::attach(Box::new(machine), &path, ClientKey::generate())?;
    let terms = ClockTerms { allow_rtc, max_outage: 1, ..ClockTerms::default() };
    Ok((Clock::start(firmware, terms, 0)?, reading))
}

#[test]
fn the_rtc_anchors_nothing_unless_it_is_allowed() {
    assert_eq!(start(BOOT, false).err(), Some(PathFault::Unanchored));
}

#[test]
fn a_break_ends_the_anchor() {
    let (mut clock, reading) = start(BOOT, true).unwrap();
    assert_eq!(clock.renew(), Ok(BOOT * SECOND));
    reading.lock().unwrap().breaks = 1;
    assert_eq!(clock.renew(), Err(PathFault::Unanchored));
}

#[test]
fn a_servers_answer_grows_old_and_the_rtc_does_not_take_its_place() {
    let (mut clock, reading) = start(BOOT, true).unwrap();
    let (answer, now) = (Answer { midpoint: BOOT, radius: 3 }, clock.reading);
    clock.anchor = Some(Anchor::from_roughtime(answer, &now, &now, 10).unwrap());
    reading.lock().unwrap().elapsed = u64::from(clock.terms.max_anchor_age) * SECOND;
    assert!(clock.renew().is_ok());
    reading.lock().unwrap().elapsed += 1;
    assert_eq!(clock.renew(), Err(PathFault::Unanchored));
}

#[test]
fn the_clock_stands_still_for_an_earlier_anchor_but_not_for_long() {
    let (earlier, _) = start(BOOT, true).unwrap();
    let behind = |seconds| start(BOOT - seconds, true)?.0.continuing(&earlier)?.renew();
    // The default `max_error` is 10 s, and either anchor may be that far off.
    assert_eq!(behind(20), Ok(BOOT * SECOND));
    assert_eq!(behind(21), Err(PathFault::Backwards(21)));
}
