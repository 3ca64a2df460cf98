//! The ledger removes only what it holds.
