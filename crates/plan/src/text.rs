//! Text from bytes, and text of a bounded length.

use std::borrow::Cow;
use std::io;

/// As large as a value may be.
pub(crate) const MAX_TEXT_BYTES: usize = 32 << 20;

/// UTF-8, or what a byte order mark says. `None` means that the bytes are not text.
pub fn decode_text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { None } else { Some(text) }
}

/// Collects what a library writes, and stops it at 32 MiB.
#[derive(Default)]
pub struct BoundedText {
    bytes: Vec<u8>,
    has_overflowed: bool,
}

impl BoundedText {
    /// `None` if more was written than it holds.
    pub fn finish(self) -> Option<String> {
        if self.has_overflowed { None } else { String::from_utf8(self.bytes).ok() }
    }
}

impl io::Write for BoundedText {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > MAX_TEXT_BYTES {
            self.has_overflowed = true;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
