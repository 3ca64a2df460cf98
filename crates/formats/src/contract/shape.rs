//! What is known, before a run, of the values that each place in a contract can read.

use std::rc::Rc;

use quorate_plan::Read;
pub(super) use quorate_plan::Shape;

use crate::FaultCode;
use crate::fault::suggest;
use crate::report::Report;
use crate::source::At;

/// The names in reach, latest first. Branches share what came before them, so a copy costs nothing.
#[derive(Clone, Default)]
pub(super) struct Visible(Option<Rc<(String, Shape, Visible)>>);

impl Visible {
    pub fn bind(&mut self, name: &str, shape: Shape) {
        *self = Self(Some(Rc::new((name.to_owned(), shape, self.clone()))));
    }

    pub fn get(&self, name: &str) -> Option<Shape> {
        self.entries().find(|(known, _)| *known == name).map(|(_, shape)| shape.clone())
    }

    /// What was bound since `earlier`, oldest first.
    pub fn since(&self, earlier: &Visible) -> Vec<(String, Shape)> {
        let base = earlier.0.as_ref().map(|link| &link.0);
        let newer = self.entries().take_while(|(name, _)| !base.is_some_and(|base| std::ptr::eq(base, *name)));
        let mut bound: Vec<_> = newer.map(|(name, shape)| (name.clone(), shape.clone())).collect();
        bound.reverse();
        bound
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Shape)> {
        std::iter::successors(self.0.as_deref(), |link| link.2.0.as_deref()).map(|link| (&link.0, &link.1))
    }

    /// Returns whether all that is read can be there.
    pub fn check(&self, reads: &[Read], at: &At, report: &mut Report) -> bool {
        let mut is_sound = true;
        for Read { name, fields } in reads {
            let Some(shape) = self.get(name) else {
                let mut known: Vec<_> = self.entries().map(|(name, _)| name.as_str()).collect();
                known.sort_unstable();
                known.dedup();
                let remedy = format!("{}; literal text needs quotes of its own", suggest(name, known).trim_end());
                report.error(at, FaultCode::UnknownName, format!("nothing called `{name}` comes before this"), remedy);
                is_sound = false;
                continue;
            };
            if let Some((field, known)) = shape.find_absent(fields) {
                let message = format!("`{name}.{}` is read, but no schema provides `{field}`", fields.join("."));
                report.error(at, FaultCode::UnknownField, message, suggest(field, known));
                is_sound = false;
            }
        }
        is_sound
    }
}

impl Drop for Visible {
    /// Unlinks in a loop, since the derived recursion would overflow the stack on a long chain.
    fn drop(&mut self) {
        while let Some((_, _, mut rest)) = self.0.take().and_then(Rc::into_inner) {
            self.0 = rest.0.take();
        }
    }
}
