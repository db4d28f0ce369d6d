//! The simulated vendor's collateral, in the formats of Intel's API v4.

use serde_json::{Value, json};
use tunic_attest::Collateral;
use tunic_attest::collateral::QuoteCollateralV3;
use tunic_attest::platform::simulated::{PCE_SVN, QE_SVN};
use tunic_attest::text::utc;

use crate::pki::Validity;
use crate::{DAY, QE_PRODUCT, QE_SIGNER, Vendor};

impl Vendor {
    /// How long collateral lasts, in seconds. Intel's lasts as long.
    pub const COLLATERAL_LIFETIME: u64 = 30 * DAY;

    /// Collateral for every model. It starts an hour before `now`, for clocks that lag.
    #[expect(clippy::expect_used, reason = "the documents are made here, and tests parse them")]
    pub fn collateral(&self, now: u64) -> Collateral {
        let validity = (now.saturating_sub(3600), now.saturating_add(Self::COLLATERAL_LIFETIME));
        let documents = (0..Self::MODELS).map(|model| self.documents(model, validity)).collect();
        Collateral::from_documents(documents).expect("the time is before the year 10000")
    }

    fn documents(&self, model: u8, validity: Validity) -> QuoteCollateralV3 {
        let ca = self.pck_ca(model);
        let signer_chain = self.tcb_signer.pem() + &self.root.pem();
        let tcb_info = self.tcb_info(model, validity).to_string();
        let qe_identity = self.qe_identity(validity).to_string();
        QuoteCollateralV3 {
            pck_crl_issuer_chain: ca.pem() + &self.root.pem(),
            root_ca_crl: self.root.revocation_list(&[], validity),
            pck_crl: ca.revocation_list(&self.revoked, validity),
            tcb_info_issuer_chain: signer_chain.clone(),
            tcb_info_signature: self.tcb_signer.key.sign(tcb_info.as_bytes()).to_vec(),
            tcb_info,
            qe_identity_issuer_chain: signer_chain,
            qe_identity_signature: self.tcb_signer.key.sign(qe_identity.as_bytes()).to_vec(),
            qe_identity,
            pck_certificate_chain: None,
        }
    }

    fn tcb_info(&self, model: u8, (issued, next_update): Validity) -> Value {
        let level = |level: u8, status: &str, advisories: &[&str]| {
            let components = Self::cpu_svn(level).0.map(|svn| json!({ "svn": svn }));
            json!({
                "tcb": { "sgxtcbcomponents": components, "pcesvn": PCE_SVN },
                "tcbDate": utc(self.validity.0),
                "tcbStatus": status,
                "advisoryIDs": advisories,
            })
        };
        let lasting: Vec<_> = self.advisories.iter().map(String::as_str).collect();
        let best = if lasting.is_empty() { "UpToDate" } else { "SWHardeningNeeded" };
        json!({
            "id": "SGX",
            "version": 3,
            "issueDate": utc(issued),
            "nextUpdate": utc(next_update),
            "fmspc": Self::fmspc(model),
            "pceId": "0000",
            "tcbType": 0,
            "tcbEvaluationDataNumber": self.evaluation,
            "tcbLevels": [
                level(self.required_level, best, &lasting),
                level(0, "OutOfDate", &[&["SIMULATED-SA-00001"], &lasting[..]].concat()),
            ],
        })
    }

    fn qe_identity(&self, (issued, next_update): Validity) -> Value {
        json!({
            "id": "QE",
            "version": 2,
            "issueDate": utc(issued),
            "nextUpdate": utc(next_update),
            "tcbEvaluationDataNumber": self.evaluation,
            "miscselect": "00000000",
            "miscselectMask": "FFFFFFFF",
            "attributes": "11000000000000000000000000000000",
            "attributesMask": "FBFFFFFFFFFFFFFF0000000000000000",
            "mrsigner": hex::encode_upper(QE_SIGNER),
            "isvprodid": QE_PRODUCT,
            "tcbLevels": [
                { "tcb": { "isvsvn": QE_SVN }, "tcbDate": utc(self.validity.0), "tcbStatus": "UpToDate" },
            ],
        })
    }
}
