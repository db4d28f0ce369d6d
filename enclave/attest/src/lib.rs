//! Evidence, signed policies, the verifier and the platforms that quote and seal.
