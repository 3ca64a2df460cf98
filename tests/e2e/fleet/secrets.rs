//! What a fleet's worker lets tools have of its variables.
