//! The tests of the whole product, linked as one binary. Those under `fleet` start servers of their own.

mod embedded {
    pub mod agent_actions;
    pub mod arcflow;
    mod commands;
    mod contracts;
    mod corrections;
    mod data_files;
    mod evaluations;
    mod expressions;
    mod functions;
    mod gates;
    mod graphs;
    mod large_jobs;
    mod maps;
    pub mod memory;
    mod models;
    mod patterns;
    mod planners;
    mod questions;
    mod races;
    mod repeats;
    mod replies;
    mod reuse;
    mod sandbox;
    mod secrets;
    mod spending;
    mod stubs;
    mod tools;
    mod transcripts;
    mod transforms;
    mod writes;
}

mod fleet {
    mod access;
    mod api;
    mod arcflow;
    mod backup;
    mod canaries;
    mod compatibility;
    mod conformance;
    mod conversations;
    mod corrections;
    mod dead_letters;
    mod doubts;
    mod erasure;
    mod examples;
    mod governance;
    mod ledger;
    mod manual;
    mod memory;
    mod operations;
    mod operators;
    mod outages;
    mod recovery;
    mod registry;
    mod remote;
    mod retention;
    mod room;
    mod scaling;
    mod scores;
    mod secrets;
    mod seeds;
    mod settings;
    mod streaming;
    mod streams;
    mod telemetry;
    mod tenants;
    mod trials;
    mod triggers;
    mod usage;
}

mod simulated {
    mod contracts;
    mod promises;
    mod reference;
}

mod support;
