//! The provider's end of a receive queue.
//!
//! A call through a pointer costs about as much as a post to a ring, so the types of ring that a
//! feature names are called directly.

use ib_provider::PostRecv;

#[derive(Debug)]
pub(crate) enum RecvEnd {
    #[cfg(feature = "ipath")]
    Ipath(ipath::rq::Writer),
    Any(Box<dyn PostRecv>),
}

impl RecvEnd {
    pub(super) fn new(end: Box<dyn PostRecv>) -> Self {
        #[cfg(feature = "ipath")]
        if (&*end as &dyn std::any::Any).is::<ipath::rq::Writer>() {
            let end: Box<dyn std::any::Any> = end;
            return Self::Ipath(*end.downcast().expect("the type has just been checked"));
        }
        Self::Any(end)
    }

    pub(super) fn into_box(self) -> Box<dyn PostRecv> {
        match self {
            #[cfg(feature = "ipath")]
            Self::Ipath(ring) => Box::new(ring),
            Self::Any(end) => end,
        }
    }

    #[inline]
    pub(crate) fn as_dyn(&mut self) -> &mut dyn PostRecv {
        match self {
            #[cfg(feature = "ipath")]
            Self::Ipath(ring) => ring,
            Self::Any(end) => &mut **end,
        }
    }
}
