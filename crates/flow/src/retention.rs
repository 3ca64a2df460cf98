//! What may leave the journal, and when.
