//! Generates the message types from `proto/`, a link to the folder at the top of the workspace.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto/quorate");
    let files = ["run", "work", "journal", "ledger"].map(|name| format!("quorate/v1/{name}.proto"));
    prost_build::Config::new()
        .btree_map(["."])
        .bytes(["."])
        .boxed(".quorate.v1.Run.ancestry")
        .boxed(".quorate.v1.Token.first_claim")
        .boxed(".quorate.v1.Verdict.kept")
        .boxed(".quorate.v1.Wait.form")
        .boxed(".quorate.v1.Wait.correction")
        .extern_path(".quorate.v1.Data", "crate::Data")
        .type_attribute(".quorate.v1.RunId", "#[derive(PartialOrd, Ord)]")
        .type_attribute(".quorate.v1.PolicyDecision", "#[derive(serde::Serialize, utoipa::ToSchema)]")
        .type_attribute(".quorate.v1.Error", "#[derive(serde::Serialize, serde::Deserialize, utoipa::ToSchema)]")
        .field_attribute(".quorate.v1.Error.is_custom", "#[serde(skip)]")
        .enum_attribute(".", "#[allow(clippy::large_enum_variant)]")
        .compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
