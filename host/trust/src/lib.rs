//! The commands that make and check trust: verify, policy, collateral and simulate.
