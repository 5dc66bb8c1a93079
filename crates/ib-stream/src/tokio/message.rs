//! A message that has arrived.

use std::ops::Deref;

use bytes::Bytes;

use crate::engine::Lent;

/// A message from [`Messages`](super::Messages). It dereferences to its bytes, and becomes [`Bytes`]
/// without a copy.
///
/// One that fits a [frame](crate::Options::frame_len) stays where the device has put it, and another
/// buffer is posted in its place. Once the program holds as many such messages as the queue has
/// receives, further ones are copied out. So it may hold any number.
#[derive(derive_more::Debug)]
#[debug("Message({} bytes)", self.len())]
pub struct Message(pub(super) Storage);

pub(super) enum Storage {
    InPlace(Lent),
    Copied(Vec<u8>),
}

impl Message {
    /// Whether its bytes lie where the device has put them.
    pub fn is_in_place(&self) -> bool {
        matches!(self.0, Storage::InPlace(_))
    }
}

impl Deref for Message {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::InPlace(lent) => lent.as_ref(),
            Storage::Copied(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<Message> for Bytes {
    fn from(message: Message) -> Self {
        match message.0 {
            Storage::InPlace(lent) => Self::from_owner(lent),
            Storage::Copied(bytes) => bytes.into(),
        }
    }
}
