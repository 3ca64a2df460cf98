//! Undoing the escapes in which a reply may quote a secret, while keeping track of where each byte came from. A
//! library's decoder gives no positions, and the text around a secret must stay as it was written.

use std::ops::Range;

/// HTML's names for the signs that keys and passwords hold.
const ENTITIES: &str = "amp& lt< gt> quot\" apos' sol/ bsol\\ plus+ equals= num# dollar$ percnt% excl! quest? commat@ \
    ast* colon: semi; comma, period. lowbar_ lpar( rpar) lsqb[ rsqb] lbrack[ rbrack] lcub{ rcub} lbrace{ rbrace} \
    vert| verbar| grave` Hat^";
const LONGEST_ENTITY: usize = 12;

#[derive(Clone, Copy)]
pub(super) enum Escaping {
    /// As in JSON, and in the strings that Python and JavaScript print.
    Backslash,
    Percent,
    Html,
    /// Base64 and hex are often broken into lines.
    LineBreaks,
}

/// What a piece of text stands for.
enum Unit {
    Byte(u8),
    Character(char),
    Nothing,
}

impl Unit {
    fn bytes(self, buffer: &mut [u8; 4]) -> &[u8] {
        match self {
            Self::Byte(byte) => {
                buffer[0] = byte;
                &buffer[..1]
            }
            Self::Character(character) => character.encode_utf8(buffer).as_bytes(),
            Self::Nothing => &[],
        }
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    if !digits.iter().all(u8::is_ascii_hexdigit) {
        return None;
    }
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

fn hex_byte(digits: &[u8]) -> Option<Unit> {
    Some(Unit::Byte(number(digits.get(..2)?, 16)? as u8))
}

fn utf16_unit(text: &[u8]) -> Option<u16> {
    Some(number(text.strip_prefix(b"\\u")?.get(..4)?, 16)? as u16)
}

fn backslash(text: &[u8]) -> Option<(Unit, usize)> {
    let byte = match *text.get(1)? {
        b'u' => {
            let units = [utf16_unit(text)?, utf16_unit(&text[6..]).unwrap_or_default()];
            let character = char::decode_utf16(units).next()?.ok()?;
            return Some((Unit::Character(character), 6 * character.len_utf16()));
        }
        b'x' => return Some((hex_byte(&text[2..])?, 4)),
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 8,
        b'f' => 12,
        sign if sign.is_ascii_punctuation() => sign,
        _ => return None,
    };
    Some((Unit::Byte(byte), 2))
}

fn entity(text: &[u8]) -> Option<(Unit, usize)> {
    let end = text.iter().take(LONGEST_ENTITY).position(|byte| *byte == b';')?;
    let code = match &text[1..end] {
        [b'#', b'x' | b'X', digits @ ..] => number(digits, 16)?,
        [b'#', digits @ ..] => number(digits, 10)?,
        name => ENTITIES.split(' ').find_map(|entry| {
            let (sign, known) = entry.as_bytes().split_last()?;
            (known == name).then_some(u32::from(*sign))
        })?,
    };
    Some((Unit::Character(char::from_u32(code)?), end + 1))
}

/// Leaves out an ending that more text may make an escape of, or one escape inside another. A line may break within one.
pub(super) fn before_open_escape(text: &[u8]) -> &[u8] {
    let opens = |byte: &u8| b"\\%&".contains(byte);
    let is_of_escapes = |byte: &u8| opens(byte) || byte.is_ascii_alphanumeric() || b"#;\r\n".contains(byte);
    let ending = text.iter().rposition(|byte| !is_of_escapes(byte)).map_or(0, |other| other + 1);
    let opener = text[ending..].iter().position(opens);
    opener.map_or(text, |opener| &text[..ending + opener])
}

impl Escaping {
    pub const ALL: [Self; 4] = [Self::Backslash, Self::Percent, Self::Html, Self::LineBreaks];

    fn openers(self) -> &'static [u8] {
        match self {
            Self::Backslash => b"\\",
            Self::Percent => b"%",
            Self::Html => b"&",
            Self::LineBreaks => b"\r\n",
        }
    }

    /// What the start of the text stands for, and how many bytes that takes.
    fn first_unit(self, text: &[u8]) -> (Unit, usize) {
        let escape = match (self, text[0]) {
            (Self::Backslash, b'\\') => backslash(text),
            (Self::Percent, b'%') => hex_byte(&text[1..]).map(|unit| (unit, 3)),
            (Self::Html, b'&') => entity(text),
            (Self::LineBreaks, b'\r' | b'\n') => Some((Unit::Nothing, 1)),
            _ => None,
        };
        escape.unwrap_or((Unit::Byte(text[0]), 1))
    }

    /// `None` if the text holds no such escape.
    pub fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        if !self.openers().iter().any(|opener| text.contains(opener)) {
            return None;
        }
        let mut decoded = Vec::with_capacity(text.len());
        let mut rest = text;
        while !rest.is_empty() {
            let (unit, length) = self.first_unit(rest);
            decoded.extend_from_slice(unit.bytes(&mut [0; 4]));
            rest = &rest[length..];
        }
        (decoded.len() < text.len()).then_some(decoded)
    }

    /// The parts of `text` that ranges of its decoded form came from. The ranges are in order, and do not overlap.
    pub fn origins(self, text: &[u8], ranges: &[Range<usize>]) -> Vec<Range<usize>> {
        let mut source_offset = 0;
        let mut decoded_offset = 0;
        let mut origin_of = |wanted: usize| {
            loop {
                let (unit, length) = self.first_unit(&text[source_offset..]);
                let decoded_end = decoded_offset + unit.bytes(&mut [0; 4]).len();
                if decoded_end > wanted {
                    return source_offset..source_offset + length;
                }
                source_offset += length;
                decoded_offset = decoded_end;
            }
        };
        ranges.iter().map(|range| origin_of(range.start).start..origin_of(range.end - 1).end).collect()
    }
}
