//! Collects a file's faults, so that one reading shows them all.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::Strictness;
use crate::source::At;
use crate::{Fault, FaultCode, Severity, Source};

const MAX_FAULTS: usize = 200;

pub(crate) struct Report<'a> {
    source: &'a Source,
    strictness: Strictness,
    faults: Vec<Fault>,
    /// Keys that were set aside as malformed. Their absence is no further fault.
    set_aside: HashSet<At>,
}

impl<'a> Report<'a> {
    pub fn new(source: &'a Source, strictness: Strictness) -> Self {
        Self { source, strictness, faults: Vec::new(), set_aside: HashSet::new() }
    }

    pub fn error(&mut self, at: &At, code: FaultCode, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Error, at, code, message.into(), remedy.into());
    }

    pub fn warning(&mut self, at: &At, code: FaultCode, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Warning, at, code, message.into(), remedy.into());
    }

    /// An error in a release, and a warning in a draft.
    pub fn unfit_for_release(
        &mut self,
        at: &At,
        code: FaultCode,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        let severity = if self.strictness == Strictness::Release { Severity::Error } else { Severity::Warning };
        self.add(severity, at, code, message.into(), remedy.into());
    }

    /// Reports a required key that is absent, and hands on one that is there.
    pub fn require<'v, T>(&mut self, value: &'v Option<T>, parent: &At, key: &str) -> Option<&'v T> {
        if value.is_none() {
            self.error(
                &parent.join(key),
                FaultCode::MissingKey,
                format!("`{key}` is required here"),
                format!("add `{key}`"),
            );
        }
        value.as_ref()
    }

    /// Takes over a fault of another file.
    pub fn adopt(&mut self, fault: Fault) {
        if !self.faults.contains(&fault) {
            self.faults.push(fault);
        }
    }

    pub fn has_no_effect(&mut self, at: &At, message: impl Into<String>) {
        self.warning(at, FaultCode::NoEffect, message, "remove it, or see the format's page of the manual");
    }

    /// Reads a part of another tool's file, and names each key that the type has no use for. `locate` is given a path.
    pub fn read<'v, T: Deserialize<'v>>(&mut self, value: &'v Value, locate: impl Fn(&[String]) -> At) -> Option<T> {
        let split = |path: String| {
            path.split(['.', '[', ']']).filter(|it| !["", "?"].contains(it)).map(str::to_owned).collect::<Vec<_>>()
        };
        let mut ignored = Vec::new();
        let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
            value,
            &mut |path: serde_ignored::Path| ignored.push(split(path.to_string())),
        ));
        for path in
            ignored.iter().filter(|path| path.iter().try_fold(value, |value, key| value.get(key)) != Some(&Value::Null))
        {
            self.has_no_effect(&locate(path), format!("`{}` is not supported, and has no effect", path.join(".")));
        }
        let refuse = |error: serde_path_to_error::Error<_>| {
            self.error(
                &locate(&split(error.path().to_string())),
                FaultCode::InvalidValue,
                error.to_string().trim_start_matches(".: "),
                "correct the value",
            )
        };
        read.map_err(refuse).ok()
    }

    pub fn set_aside(&mut self, at: At) {
        self.set_aside.insert(at);
    }

    pub fn is_set_aside(&self, at: &At) -> bool {
        self.set_aside.contains(at)
    }

    fn add(&mut self, severity: Severity, at: &At, code: FaultCode, message: String, remedy: String) {
        // Each severity has room of its own: no flood of warnings may hide the error that refuses the contract.
        let has_room = self.faults.iter().filter(|fault| fault.severity == severity).count() < MAX_FAULTS;
        if has_room && !self.is_set_aside(at) {
            let fault = Fault { severity, ..self.source.fault_at(at, code, message, remedy) };
            if !self.faults.contains(&fault) {
                self.faults.push(fault);
            }
        }
    }

    pub fn into_faults(mut self) -> Vec<Fault> {
        self.faults.sort_by_key(|fault| (fault.line, fault.column));
        self.faults
    }
}
