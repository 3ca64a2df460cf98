//! A plan as a Mermaid flowchart.

use crate::Plan;
use crate::diagram::{Arrow, Figure, Shape};

impl Plan {
    pub fn to_mermaid(&self) -> String {
        let diagram = self.diagram();
        let lines = diagram.nodes.iter().map(figure).chain(diagram.edges.iter().map(arrow));
        lines.fold("flowchart LR\n".to_owned(), |chart, line| chart + "  " + &line + "\n")
    }
}

fn figure(Figure { id, kind, label, detail, .. }: &Figure) -> String {
    let (open, close) = match kind {
        Shape::Start | Shape::End => ("([", "])"),
        Shape::Agent => ("[", "]"),
        Shape::Tool => ("[/", "/]"),
        Shape::Gate | Shape::Barrier => ("{{", "}}"),
        Shape::Call => ("[[", "]]"),
        Shape::Route => ("{", "}"),
        Shape::Fork => ("((", "))"),
        Shape::Join => return format!("{id}(( ))"),
    };
    let detail = detail.as_ref().map(|detail| format!("<br/>{}", text(detail))).unwrap_or_default();
    format!("{id}{open}\"{}{detail}\"{close}", text(label))
}

fn arrow(Arrow { from, to, label, dashed }: &Arrow) -> String {
    match (label.as_deref().map(text), dashed) {
        (None, _) => format!("{from} --> {to}"),
        (Some(label), false) => format!("{from} -- \"{label}\" --> {to}"),
        (Some(label), true) => format!("{from} -. \"{label}\" .-> {to}"),
    }
}

/// Writes as an entity whatever Mermaid could read as markup.
fn text(label: &str) -> String {
    let plain = |character: char| character.is_alphanumeric() || " -_.,=".contains(character);
    label.chars().map(|it| if plain(it) { it.to_string() } else { format!("#{};", u32::from(it)) }).collect()
}
