//! The wrapper that hands a value back with an error.

/// Defines `Failure<T>` for an error type whose `kind()` gives a `$kind`.
///
/// A macro spares users a second type parameter, and lets each crate add its own conversions.
#[doc(hidden)]
#[macro_export]
macro_rules! define_failure {
    ($error:ty, $kind:ty) => {
        /// An [`Error`] together with what the failed call had been given, so that no buffer is lost.
        ///
        /// `?` turns it into the plain error and drops the value.
        pub struct Failure<T> {
            error: $error,
            value: T,
        }

        impl<T> Failure<T> {
            /// Why the call failed.
            pub fn error(&self) -> &$error {
                &self.error
            }

            /// What sort of error it was.
            pub fn kind(&self) -> $kind {
                self.error.kind()
            }

            /// Takes the value back.
            pub fn into_inner(self) -> T {
                self.value
            }

            /// Takes both the error and the value.
            pub fn into_parts(self) -> ($error, T) {
                (self.error, self.value)
            }
        }

        impl<T> std::fmt::Display for Failure<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&self.error, f)
            }
        }

        impl<T> std::fmt::Debug for Failure<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(&self.error, f)
            }
        }

        impl<T> std::error::Error for Failure<T> {}

        impl<T> From<Failure<T>> for $error {
            fn from(failure: Failure<T>) -> Self {
                failure.error
            }
        }
    };
}
