//! Handles on evidence. Each function takes null for "none".

use std::ffi::c_char;
use std::slice;
use std::sync::Arc;

use tunic_attest::{Check, Evidence, Refusal};

use crate::ffi;

/// `tunic_evidence_t`: evidence that parses, or the reason why there is none.
#[derive(Clone)]
pub struct Handle(pub Result<Arc<Evidence>, Refusal>);

impl Handle {
    pub fn new(evidence: Result<Evidence, Refusal>) -> Box<Self> {
        Box::new(Self(evidence.map(Arc::new)))
    }
}

fn parsed(handle: Option<&Handle>) -> Option<&Evidence> {
    handle?.0.as_deref().ok()
}

/// Parses the evidence in a cell.
#[unsafe(no_mangle)]
unsafe extern "C" fn tunic_evidence_from_bytes(bytes: *const u8, len: usize) -> Box<Handle> {
    // SAFETY: the caller passes `len` readable bytes.
    Handle::new(Evidence::parse(unsafe { slice::from_raw_parts(bytes, len) }))
}

/// Finds and parses the evidence in a descriptor or a vote.
#[unsafe(no_mangle)]
unsafe extern "C" fn tunic_evidence_from_document(text: *const u8, len: usize) -> Box<Handle> {
    // SAFETY: the caller passes `len` readable bytes.
    let found = Evidence::from_document(unsafe { slice::from_raw_parts(text, len) });
    let none = || Refusal::new(Check::NoEvidence, "its document carries none");
    Handle::new(found.and_then(|found| found.ok_or_else(none)))
}

#[unsafe(no_mangle)]
extern "C" fn tunic_evidence_dup(handle: &Handle) -> Box<Handle> {
    Box::new(handle.clone())
}

#[unsafe(no_mangle)]
extern "C" fn tunic_evidence_free(_: Option<Box<Handle>>) {}

/// Whether both hold the same evidence, or neither holds any.
#[unsafe(no_mangle)]
extern "C" fn tunic_evidence_eq(a: Option<&Handle>, b: Option<&Handle>) -> bool {
    parsed(a).map(Evidence::as_bytes) == parsed(b).map(Evidence::as_bytes)
}

/// The evidence as a cell carries it, valid as long as the handle. Empty if there is none.
#[unsafe(no_mangle)]
extern "C" fn tunic_evidence_bytes(handle: Option<&Handle>, len: &mut usize) -> *const u8 {
    let bytes = parsed(handle).map_or(&[][..], Evidence::as_bytes);
    *len = bytes.len();
    bytes.as_ptr()
}

/// The evidence as a document carries it, or null.
#[unsafe(no_mangle)]
extern "C" fn tunic_evidence_item(handle: Option<&Handle>) -> *mut c_char {
    ffi::give(parsed(handle).map(Evidence::to_item))
}

/// The CPU that the evidence names, or null. It means something once the evidence is verified.
#[unsafe(no_mangle)]
extern "C" fn tunic_evidence_unverified_cpu(handle: Option<&Handle>) -> *mut c_char {
    let cpu = parsed(handle).and_then(Evidence::dangerously_unverified_cpu);
    ffi::give(cpu.map(|cpu| cpu.to_string()))
}
