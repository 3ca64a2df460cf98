//! Stubs never let a real write through by accident.
