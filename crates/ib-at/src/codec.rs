//! Commands as bytes.

use zerocopy::{FromBytes, IntoBytes};

use crate::abi::*;

const HEADER: usize = size_of::<CmdHdr>();

macro_rules! commands {
    ($($(#[$doc:meta])* $opcode:ident => $variant:ident($record:ty) -> $response:ty;)*) => {
        /// What one `write` to the device asks for.
        ///
        /// ```
        /// use ib_at::{abi::Cancel, codec::Command};
        ///
        /// let command = Command::Cancel(Cancel { req_id: 7 });
        /// let mut buffer = [0; Command::MAX_LEN];
        /// let len = command.encode(&mut buffer)?;
        /// assert_eq!(Command::decode(&buffer[..len])?, command);
        /// # Ok::<(), ib_at::codec::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Command {
            $($(#[$doc])* $variant($record),)*
        }

        impl Command {
            /// Its opcode, its bytes, and the size of its response.
            fn parts(&self) -> (Opcode, &[u8], usize) {
                match self {
                    $(Self::$variant(it) => {
                        (Opcode::$opcode, it.as_bytes(), size_of::<$response>())
                    })*
                }
            }

            fn of(opcode: Opcode, body: &[u8]) -> Result<Self, Error> {
                match opcode {
                    $(Opcode::$opcode => exactly(opcode, body).map(Self::$variant),)*
                    _ => Err(Error::UnknownOpcode(opcode)),
                }
            }
        }
    };
}

commands! {
    /// `ib_at_route_by_ip`.
    ROUTE_BY_IP => RouteByIp(RouteByIp) -> ();
    /// `ib_at_paths_by_route`.
    PATHS_BY_ROUTE => PathsByRoute(PathsByRoute) -> PathsByRouteResp;
    /// `ib_at_ips_by_gid`.
    IPS_BY_GID => IpsByGid(IpsByGid) -> ();
    /// `ib_at_ips_by_subnet`.
    IPS_BY_SUBNET => IpsBySubnet(IpsBySubnet) -> ();
    /// `ib_at_invalidate_paths`.
    INVALIDATE_PATHS => InvalidatePaths(InvalidatePaths) -> ();
    /// `ib_at_cancel`.
    CANCEL => Cancel(Cancel) -> ();
    /// `ib_at_status`.
    STATUS => Status(GetStatus) -> ();
    /// `ib_at_callback_get`.
    EVENT => Event(EventGet) -> EventResp;
}

impl Command {
    /// The size of the longest command.
    pub const MAX_LEN: usize = HEADER + size_of::<PathsByRoute>();

    /// Writes it, with its header, at the start of `buffer`, and returns its size.
    ///
    /// # Errors
    ///
    /// [`Error::Short`] if it does not fit, which [`MAX_LEN`](Self::MAX_LEN) bytes always do.
    pub fn encode(&self, buffer: &mut [u8]) -> Result<usize, Error> {
        let (cmd, body, response) = self.parts();
        let (len, needed) = (buffer.len(), HEADER + body.len());
        let bytes = buffer.get_mut(..needed).ok_or(Error::Short { len, needed })?;
        let header = CmdHdr { cmd, r#in: body.len() as u16, out: response as u16 };
        bytes[..HEADER].copy_from_slice(header.as_bytes());
        bytes[HEADER..].copy_from_slice(body);
        Ok(needed)
    }

    /// Reads the command at the start of `bytes`.
    ///
    /// # Errors
    ///
    /// If the bytes end too soon, or the header has an unknown opcode or a wrong size.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let short = |needed| Error::Short { len: bytes.len(), needed };
        let (header, rest) = CmdHdr::read_from_prefix(bytes).map_err(|_| short(HEADER))?;
        let len = usize::from(header.r#in);
        let command = Self::of(header.cmd, rest.get(..len).ok_or(short(HEADER + len))?)?;
        let (len, needed) = (header.out.into(), command.parts().2);
        if len < needed {
            return Err(Error::ShortResponse { len, needed });
        }
        Ok(command)
    }
}

/// Another size means another word size, and then every offset would be wrong.
fn exactly<T: FromBytes>(opcode: Opcode, body: &[u8]) -> Result<T, Error> {
    T::read_from_bytes(body).map_err(|_| Error::WrongSize {
        opcode,
        len: body.len(),
        expected: size_of::<T>(),
    })
}

/// Why a command cannot be encoded or decoded. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The buffer ends too soon.
    #[error("the command takes {needed} bytes, but there are {len}")]
    Short {
        /// Its size.
        len: usize,
        /// What the command takes.
        needed: usize,
    },
    /// There is no such command.
    #[error("there is no command {}", .0.0)]
    UnknownOpcode(Opcode),
    /// The header gives a size that the command does not have on this target.
    #[error("{opcode:?} has {expected} bytes here, not {len}")]
    WrongSize {
        /// The command.
        opcode: Opcode,
        /// What the header says.
        len: usize,
        /// The command's size.
        expected: usize,
    },
    /// The header allows too little for the response.
    #[error("the response takes {needed} bytes, but has room for {len}")]
    ShortResponse {
        /// What the header says.
        len: usize,
        /// The response's size.
        needed: usize,
    },
}
