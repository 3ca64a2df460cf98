//! Repeating `quorate run`, beside an earlier one or after it.
