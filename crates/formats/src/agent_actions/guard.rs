//! Guards' conditions, translated into the one expression language.
//!
//! A comparison with something missing is unknown, and so is its negation. So each part is translated twice: into when it
//! is certainly true, and into when it is certainly false.

use std::iter::Peekable;
use std::sync::LazyLock;

use quorate_plan::Expr;
use regex::Regex;

const MAX_DEPTH: usize = 8;
const SIGNS: [&str; 6] = ["==", "!=", "<", "<=", ">", ">="];

type Parsed<T> = Result<T, String>;
/// When it is true, and when it is false.
type Truth = (String, String);

struct Parser<'a> {
    tokens: Peekable<std::vec::IntoIter<&'a str>>,
    /// Gives the expression that reads a dotted name.
    resolve: &'a mut dyn FnMut(&[&str]) -> String,
    depth: usize,
}

pub fn translate(condition: &str, resolve: &mut dyn FnMut(&[&str]) -> String) -> Parsed<Expr> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?\w[\w.-]*|[=!<>]=|\S"#).expect("a valid pattern")
    });
    let tokens: Vec<&str> = TOKEN.find_iter(condition).map(|token| token.as_str()).collect();
    let mut parser = Parser { tokens: tokens.into_iter().peekable(), resolve, depth: 0 };
    let (holds, _) = parser.chain("OR")?;
    match parser.tokens.next() {
        Some("=") => Err("`=` is not an operator; compare with `==`".to_owned()),
        Some(stray) => Err(format!("unexpected `{stray}`")),
        None => Expr::parse(&holds).map_err(|error| error.reason),
    }
}

impl Parser<'_> {
    fn take(&mut self, word: &str) -> bool {
        self.tokens.next_if(|token| token.eq_ignore_ascii_case(word)).is_some()
    }

    fn expect(&mut self, word: &str) -> Parsed<()> {
        self.take(word).then_some(()).ok_or_else(|| format!("expected `{word}`"))
    }

    fn inside<T>(&mut self, part: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        let parsed =
            if self.depth > MAX_DEPTH { Err(format!("nested more than {MAX_DEPTH} deep")) } else { part(self) };
        self.depth -= 1;
        parsed
    }

    fn chain(&mut self, word: &str) -> Parsed<Truth> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.take(word) {
            parts.push(if word == "OR" { self.chain("AND")? } else { self.negation()? });
        }
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let (holds, fails): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        Ok((
            format!("({})", holds.join(&format!(" {word} "))),
            format!("({})", fails.join(if word == "OR" { " AND " } else { " OR " })),
        ))
    }

    fn negation(&mut self) -> Parsed<Truth> {
        if self.take("NOT") {
            self.inside(Self::negation).map(|(holds, fails)| (fails, holds))
        } else if self.take("(") {
            self.inside(|this| this.chain("OR")).and_then(|truth| self.expect(")").map(|()| truth))
        } else {
            self.comparison()
        }
    }

    fn comparison(&mut self) -> Parsed<Truth> {
        let left = self.operand()?;
        if self.take("IS") {
            let is_negated = self.take("NOT");
            let there = format!("exists({left})");
            self.expect("NULL")?;
            return Ok(if is_negated {
                (there.clone(), format!("NOT {there}"))
            } else {
                (format!("NOT {there}"), there)
            });
        }
        let is_negated = self.take("NOT");
        let holds = if let Some(sign) = self.tokens.next_if(|token| !is_negated && SIGNS.contains(token)) {
            format!("{left} {sign} {}", self.operand()?)
        } else if self.take("IN") {
            format!("{left} IN {}", self.operand()?)
        } else if self.take("CONTAINS") {
            format!("text({left}) CONTAINS text({})", self.operand()?)
        } else if self.take("LIKE") {
            format!("like(text({left}), {})", self.operand()?)
        } else if self.take("BETWEEN") {
            let first = self.operand()?;
            let bounds = if first.starts_with('[') {
                first
            } else {
                self.expect("AND").and_then(|()| Ok(format!("[{first}, {}]", self.operand()?)))?
            };
            format!("({left} >= {bounds}[0] AND {left} <= {bounds}[1])")
        } else if is_negated {
            return Err("expected IN, CONTAINS, LIKE or BETWEEN after NOT".to_owned());
        } else {
            left.clone()
        };
        // Only what is missing differs from itself.
        let fails = format!("({left} == {left} AND NOT {holds})");
        Ok(if is_negated { (fails, holds) } else { (holds, fails) })
    }

    fn operand(&mut self) -> Parsed<String> {
        let token = self.tokens.next().ok_or("expected a value or a name")?;
        let function = [("length", "len"), ("upper", "upper"), ("lower", "lower"), ("trim", "trim")]
            .into_iter()
            .find(|it| token.eq_ignore_ascii_case(it.0));
        match (token, &*token.to_lowercase()) {
            ("[" | "(", _) => {
                self.inside(|this| this.items(if token == "[" { "]" } else { ")" })).map(|items| format!("[{items}]"))
            }
            _ if let Some((_, name)) = function.filter(|_| self.take("(")) => {
                self.inside(|this| this.items(")")).map(|items| format!("{name}({items})"))
            }
            (_, "none") => Ok("null".to_owned()),
            (_, word @ ("true" | "false" | "null")) => Ok(word.to_owned()),
            _ if (token.len() > 1 && token.starts_with(['"', '\''])) || serde_json::from_str::<f64>(token).is_ok() => {
                Ok(token.to_owned())
            }
            _ if token.starts_with(|it: char| it.is_alphabetic() || it == '_') => {
                Ok((self.resolve)(&token.split('.').collect::<Vec<_>>()))
            }
            _ => Err(format!("unexpected `{token}`")),
        }
    }

    fn items(&mut self, closing: &str) -> Parsed<String> {
        let mut items = Vec::new();
        while !self.take(closing) {
            items.push(self.operand()?);
            self.take(",");
        }
        Ok(items.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn conditions_mean_what_the_reference_says() {
        let record = json!({"a": {"n": 6, "s": "Six", "t": "6", "list": ["x1"], "none": null}, "skipped": null});
        let test = |condition| translate(condition, &mut |path| path.join(".")).unwrap().test(&record);
        for condition in [
            "a.n >= 6 and a.s == 'Six'",
            "a.gone == 1 OR a.n BETWEEN 5 AND 6",
            "a.n NOT BETWEEN [1, 5]",
            "a.gone IS NULL",
            "a.s LIKE 's_%'",
            "a.n LIKE '6'",
            "a.list CONTAINS 'x'",
            "NOT (a.n IN [1, -2] OR LENGTH(a.s) > 3)",
            "a.list",
            "NOT a.none",
            "a.none != 1",
            "NOT (a.gone == 1 AND a.n == 1)",
        ] {
            assert_eq!(test(condition), Ok(true), "{condition}");
        }
        for condition in
            ["a.gone != 1", "NOT skipped.x == 1", "skipped.x NOT IN [1]", "NOT a.gone", "a.none IS NOT NULL"]
        {
            assert_eq!(test(condition), Ok(false), "{condition}");
        }
        assert!(test("a.t >= 6").is_err());
        for condition in ["a.n = 6", "a.n ==", "(a.n", "a.s == 'open", "a.n[0]", &"(".repeat(100_000)] {
            assert!(translate(condition, &mut |path| path.join(".")).is_err());
        }
    }
}
