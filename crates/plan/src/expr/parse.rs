//! The grammar, from the loosest operator to the tightest. It never backtracks over an operand, so parsing is linear.

use serde_json::Value;
use winnow::ascii::{Caseless, digit1, multispace0};
use winnow::combinator::{alt, delimited, not, opt, preceded, repeat, terminated};
use winnow::error::ContextError;
use winnow::prelude::*;
use winnow::token::{any, one_of, take_till, take_while};

use super::signatures::Function;
use super::{Comparison, ExprError, Sign, Tree};

/// Brackets and prefix operators inside one another. It bounds the recursion of parsing and of evaluation.
const MAX_DEPTH: usize = 32;

type Parsed<T> = Result<T, String>;

pub(super) fn tree(source: &str) -> Result<Tree, ExprError> {
    let mut rest = source;
    let parsed = disjunction(&mut rest, 0).and_then(|tree| match rest.trim_start().chars().next() {
        None => Ok(tree),
        Some('=') => Err("`=` is not an operator; compare with `==`".to_owned()),
        Some(stray) => Err(format!("unexpected `{stray}`")),
    });
    let consumed = &source[..source.len() - rest.trim_start().len()];
    parsed.map_err(|reason| ExprError { offset: consumed.chars().count(), reason })
}

/// Takes one token, or nothing.
fn take<'a, T>(rest: &mut &'a str, token: impl Parser<&'a str, T, ContextError>) -> Option<T> {
    opt(preceded(multispace0, token)).parse_next(rest).ok().flatten()
}

fn expect(rest: &mut &str, sign: char) -> Parsed<()> {
    take(rest, sign).map(drop).ok_or_else(|| format!("expected `{sign}`"))
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn keyword<'a>(text: &'static str) -> impl Parser<&'a str, (), ContextError> {
    terminated(Caseless(text), not(one_of(|next| is_word_character(next) || next == '-'))).void()
}

/// A hyphen between word characters belongs to the word, so subtraction needs a space.
fn word<'a>(rest: &mut &'a str) -> winnow::Result<&'a str> {
    let more = repeat::<_, _, (), _, _>(0.., ('-', take_while(1.., is_word_character)));
    let plain = (take_while(1.., is_word_character), more).take();
    alt((plain, delimited('`', take_till(1.., '`'), '`'))).parse_next(rest)
}

fn number(rest: &mut &str) -> winnow::Result<Value> {
    let exponent = opt((one_of(['e', 'E']), opt(one_of(['+', '-'])), digit1));
    terminated((opt('-'), digit1, opt(('.', digit1)), exponent).take(), not(one_of(is_word_character)))
        .verify_map(|text| crate::parse_json(text).ok())
        .parse_next(rest)
}

fn string(rest: &mut &str) -> Parsed<Option<String>> {
    let Some(quote) = take(rest, one_of(['"', '\''])) else { return Ok(None) };
    let mut text = String::new();
    let mut next = || any::<_, ContextError>(rest).map_err(|_| format!("a string lacks its closing {quote}"));
    loop {
        match next()? {
            '\\' => text.push(match next()? {
                'n' => '\n',
                't' => '\t',
                'r' => '\r',
                escaped => escaped,
            }),
            closing if closing == quote => return Ok(Some(text)),
            character => text.push(character),
        }
    }
}

fn deeper(depth: usize) -> Parsed<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(format!("nested more than {MAX_DEPTH} deep")) }
}

fn disjunction(rest: &mut &str, depth: usize) -> Parsed<Tree> {
    let depth = deeper(depth)?;
    let mut options = vec![conjunction(rest, depth)?];
    while take(rest, alt((keyword("or"), "||".void()))).is_some() {
        options.push(conjunction(rest, depth)?);
    }
    Ok(if options.len() == 1 { options.remove(0) } else { Tree::Any(options) })
}

fn conjunction(rest: &mut &str, depth: usize) -> Parsed<Tree> {
    let mut demands = vec![negation(rest, depth)?];
    while take(rest, alt((keyword("and"), "&&".void()))).is_some() {
        demands.push(negation(rest, depth)?);
    }
    Ok(if demands.len() == 1 { demands.remove(0) } else { Tree::All(demands) })
}

fn negation(rest: &mut &str, depth: usize) -> Parsed<Tree> {
    match take(rest, alt((keyword("not"), "!".void()))) {
        Some(()) => Ok(Tree::Not(Box::new(negation(rest, deeper(depth)?)?))),
        None => comparison(rest, depth),
    }
}

fn comparison(rest: &mut &str, depth: usize) -> Parsed<Tree> {
    let left = sum(rest, depth)?;
    let signs = alt((
        "==".value(Comparison::Equal),
        "!=".value(Comparison::NotEqual),
        "<=".value(Comparison::AtMost),
        ">=".value(Comparison::AtLeast),
        "<".value(Comparison::Less),
        ">".value(Comparison::Greater),
    ));
    let words = alt((
        keyword("in").value(Comparison::In),
        (keyword("not"), multispace0, keyword("in")).value(Comparison::NotIn),
        keyword("contains").value(Comparison::Contains),
    ));
    match take(rest, alt((signs, words))) {
        Some(operator) => Ok(Tree::Compare(Box::new(left), operator, Box::new(sum(rest, depth)?))),
        None => Ok(left),
    }
}

fn sum(rest: &mut &str, depth: usize) -> Parsed<Tree> {
    chain(rest, &[('+', Sign::Plus), ('-', Sign::Minus)], |rest| product(rest, depth))
}

fn product(rest: &mut &str, depth: usize) -> Parsed<Tree> {
    chain(rest, &[('*', Sign::Times), ('/', Sign::Divide), ('%', Sign::Remainder)], |rest| selection(rest, depth))
}

fn chain(rest: &mut &str, signs: &[(char, Sign)], operand: impl Fn(&mut &str) -> Parsed<Tree>) -> Parsed<Tree> {
    let first = operand(rest)?;
    let mut terms = Vec::new();
    let sign_of = |written: char| signs.iter().find(|(known, _)| *known == written).map(|(_, sign)| *sign);
    while let Some(sign) = take(rest, any.verify_map(sign_of)) {
        terms.push((sign, operand(rest)?));
    }
    Ok(if terms.is_empty() { first } else { Tree::Arithmetic(Box::new(first), terms) })
}

fn selection(rest: &mut &str, depth: usize) -> Parsed<Tree> {
    let base = operand(rest, depth)?;
    let mut keys = Vec::new();
    loop {
        if take(rest, '.').is_some() {
            keys.push(Tree::Literal(take(rest, word).ok_or("expected a field's name")?.into()));
        } else if take(rest, '[').is_some() {
            keys.push(disjunction(rest, depth)?);
            expect(rest, ']')?;
        } else {
            return Ok(if keys.is_empty() { base } else { Tree::Select(Box::new(base), keys) });
        }
    }
}

fn operand(rest: &mut &str, depth: usize) -> Parsed<Tree> {
    let constant = alt((
        number,
        keyword("true").value(Value::Bool(true)),
        keyword("false").value(Value::Bool(false)),
        keyword("null").value(Value::Null),
    ));
    if let Some(value) = take(rest, constant) {
        return Ok(Tree::Literal(value));
    }
    if let Some(text) = string(rest)? {
        return Ok(Tree::Literal(text.into()));
    }
    if let Some(name) = take(rest, word) {
        if take(rest, '(').is_none() {
            return Ok(Tree::Name(name.to_owned()));
        }
        let arguments = items(rest, ')', |rest| disjunction(rest, depth))?;
        return Ok(Tree::Call(Function::find(name, arguments.len())?, arguments));
    }
    match take(rest, one_of(['(', '[', '{', '-'])) {
        Some('(') => {
            let mut inside = items(rest, ')', |rest| disjunction(rest, depth))?;
            Ok(if inside.len() == 1 { inside.remove(0) } else { Tree::List(inside) })
        }
        Some('[') => Ok(Tree::List(items(rest, ']', |rest| disjunction(rest, depth))?)),
        Some('{') => Ok(Tree::Object(items(rest, '}', |rest| entry(rest, depth))?)),
        Some(_) => Ok(Tree::Arithmetic(
            Box::new(Tree::Literal(0.into())),
            vec![(Sign::Minus, selection(rest, deeper(depth)?)?)],
        )),
        None => Err("expected a value or a name".to_owned()),
    }
}

fn entry(rest: &mut &str, depth: usize) -> Parsed<(String, Tree)> {
    let key = match string(rest)? {
        Some(quoted) => quoted,
        None => take(rest, word).ok_or("expected a key")?.to_owned(),
    };
    expect(rest, ':')?;
    Ok((key, disjunction(rest, depth)?))
}

fn items<T>(rest: &mut &str, closing: char, item: impl Fn(&mut &str) -> Parsed<T>) -> Parsed<Vec<T>> {
    let mut items = Vec::new();
    while take(rest, closing).is_none() {
        items.push(item(rest)?);
        if take(rest, ',').is_none() {
            expect(rest, closing)?;
            break;
        }
    }
    Ok(items)
}
