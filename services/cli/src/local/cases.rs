//! `quorate test`: the cases of `NAME.yaml` stand in `NAME.cases.yaml`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use quorate_agents::Stubs;
use quorate_formats::{Family, Severity, Source};
use quorate_plan::canonical;
use quorate_runtime::Origin;
use quorate_wire::RunId;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Engine, as_deployed, broker_options, worker_options};
use crate::failure::{Failure, Result, exit_status};
use crate::output::{note, print, say};
use crate::{Context, files};

#[derive(clap::Args)]
pub struct Arguments {
    /// Contracts, or folders of them
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    name: String,
    input: Option<Value>,
    input_file: Option<PathBuf>,
    /// These go before the file's.
    #[serde(default)]
    stubs: Map<String, Value>,
    stubs_file: Option<PathBuf>,
    /// Dotted paths in the outcome envelope, and their values.
    #[serde(default)]
    expect: Map<String, Value>,
    /// A code that must be among the errors, or that the input is refused with.
    error: Option<String>,
}

/// Looks at a case's stubs, and may change them, before it is run.
pub type Prepare<'a> = &'a dyn Fn(&mut Stubs) -> Result<()>;

pub fn file_of(contract: &Path) -> Option<PathBuf> {
    ["cases.yaml", "cases.yml", "cases.json"]
        .into_iter()
        .map(|ending| contract.with_extension(ending))
        .find(|file| file.exists())
}

impl Case {
    /// The ways in which the outcome is not as expected. `file` is the one that holds the case.
    pub async fn faults(
        &self,
        context: &Context,
        family: &Family,
        file: &Path,
        prepare: Prepare<'_>,
    ) -> Result<Vec<String>> {
        let faults = try_case(context, family, self.clone(), file.parent().unwrap_or(Path::new(".")), prepare).await;
        faults.map_err(|failure| Failure::of_file(file, format_args!("the case `{}`: {failure}", self.name)))
    }
}

pub async fn test(context: &Context, Arguments { paths }: Arguments) -> Result<ExitCode> {
    let (mut passed, mut failed) = (0, 0);
    for contract in files::contracts(&paths)? {
        let Some(file) = file_of(&contract) else { continue };
        let (family, cases) =
            (files::workflow(&contract, Severity::Error)?, Source::open(&file)?.parse::<Vec<Case>>()?);
        for case in cases {
            let (name, faults) = (&case.name, case.faults(context, &family, &file, &|_| Ok(())).await?);
            *if faults.is_empty() { &mut passed } else { &mut failed } += 1;
            if context.json {
                print(
                    json!({"file": file.display().to_string(), "case": name, "passed": faults.is_empty(), "faults": faults}),
                );
            } else {
                say(format_args!("{} {}: {name}", if faults.is_empty() { "ok  " } else { "FAIL" }, contract.display()));
                faults.iter().for_each(|fault| say(format_args!("       {fault}")));
            }
        }
    }
    if passed + failed == 0 {
        return Err(Failure::Invalid("there are no cases; those of NAME.yaml go in NAME.cases.yaml".to_owned()));
    }
    note(format_args!("{passed} passed, {failed} failed"));
    Ok(exit_status(failed == 0))
}

async fn try_case(
    context: &Context,
    family: &Family,
    case: Case,
    folder: &Path,
    prepare: Prepare<'_>,
) -> Result<Vec<String>> {
    let invalid = |fault: &str| Failure::Invalid(fault.to_owned());
    if case.expect.is_empty() && case.error.is_none() {
        return Err(invalid("it needs `expect` or `error`"));
    }
    let input = match (case.input, crate::inputs::value(case.input_file.map(|file| folder.join(file)).as_deref())?) {
        (Some(_), Some(_)) => return Err(invalid("it has both `input` and `input_file`")),
        (written, read) => written.or(read).unwrap_or_else(|| json!({})),
    };
    let mut stubs: Map<String, Value> = match case.stubs_file {
        Some(file) => Source::open(&folder.join(file))?.parse()?,
        None => Map::new(),
    };
    stubs.extend(case.stubs);
    let root = as_deployed(family.plans.last().expect("a sound contract has a plan"));
    let envelope = match root.accept(input) {
        Err(refusal) => json!({"status": "refused", "errors": [refusal]}),
        Ok((input, _)) => {
            let mut stubs = Stubs::read(stubs.into()).map_err(Failure::Invalid)?;
            prepare(&mut stubs)?;
            let worker = worker_options(&context.settings, family, stubs)?;
            let (engine, id) = (
                Engine::start(quorate_bus::Embedded::open(broker_options())?, &context.settings, &family.plans, worker)
                    .await?,
                RunId::derive("case", "", &case.name),
            );
            let _nobody = super::prompt::attend(&engine.runtime, None).await?;
            engine.runtime.admit(&root, id.clone(), input, Origin::default()).await??;
            engine.runtime.wait_for(&id).await?.envelope()
        }
    };
    let differs = |(path, wanted): (&String, &Value)| match envelope.pointer(&format!("/{}", path.replace('.', "/"))) {
        Some(found) if canonical(found) == canonical(wanted) => None,
        Some(found) => Some(format!("{path} is {found}, not {wanted}")),
        None => Some(format!("there is no {path}")),
    };
    let mut faults: Vec<String> = case.expect.iter().filter_map(differs).collect();
    let errors = envelope["errors"].as_array().cloned().unwrap_or_default();
    faults.extend(
        case.error
            .filter(|code| !errors.iter().any(|it| it["code"] == **code))
            .map(|code| format!("there is no error {code}")),
    );
    if !faults.is_empty() && !errors.is_empty() {
        faults.push(format!("the errors are {}", envelope["errors"]));
    }
    Ok(faults)
}
