//! Writes that fail, lose a race or are undone.
