//! Secrets stay out of all that is stored.
