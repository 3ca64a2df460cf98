//! Writes in doubt, and replays of runs that wrote.
