//! `requires_observability_families`.

use quorate_plan::{Family, Plan};

use super::Compiler;
use crate::FaultCode;
use crate::source::At;

impl Compiler<'_, '_> {
    pub(super) fn families(&mut self, plan: &Plan) -> Vec<Family> {
        let mut families = Vec::new();
        for (index, name) in self.contract.requires_observability_families.iter().flatten().enumerate() {
            let family = serde_json::from_value::<Family>(name.as_str().into()).ok();
            let remedy = match family.map(|family| family.lack_in(plan)) {
                None => "use retrieval, groundedness, cost, risk_alignment or user_trust".to_owned(),
                Some(Some(lack)) => format!("give the contract {lack}, or take `{name}` out"),
                Some(None) => {
                    families.extend(family);
                    continue;
                }
            };
            let at = At::default().join("requires_observability_families").join(index);
            self.report.unfit_for_release(&at, FaultCode::InvalidValue, format!("nothing can supply `{name}`"), remedy);
        }
        families
    }
}
