//! What a run that has stopped moving needs, in order to go on.
