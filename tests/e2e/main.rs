//! The tests of the whole product, linked as one binary. Those under `fleet` start servers of their own.

mod embedded {
    mod commands;
    mod contracts;
    mod models;
    mod patterns;
    mod races;
    mod transforms;
}

mod fleet {
    mod conformance;
    mod dead_letters;
    mod examples;
    mod ledger;
    mod manual;
    mod operations;
    mod recovery;
    mod registry;
    mod scaling;
    mod triggers;
}

mod support;
