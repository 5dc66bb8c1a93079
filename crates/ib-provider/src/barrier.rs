//! Ordering the processor's accesses against an adapter's.
//!
//! Atomics order accesses among processors, which on some architectures leaves a device out. On x86,
//! arm64 and RISC-V these are the instructions of rdma-core's `util/udma_barrier.h`, but that x86
//! orders loads by itself, as Linux's `dma_rmb` assumes too. Elsewhere each is a full fence, which
//! is what POWER needs.

macro_rules! barrier {
    ($(#[$doc:meta])* $name:ident: x86 $x86:literal, arm64 $arm64:literal, riscv $riscv:literal) => {
        $(#[$doc])*
        #[inline(always)]
        #[allow(unused_unsafe, reason = "the fallback needs none")]
        pub fn $name() {
            // SAFETY: a barrier changes no register and no memory. Without `nomem`, the compiler
            // moves no access across it.
            unsafe {
                #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
                core::arch::asm!($x86, options(nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                core::arch::asm!($arm64, options(nostack, preserves_flags));
                #[cfg(target_arch = "riscv64")]
                core::arch::asm!($riscv, options(nostack, preserves_flags));
                #[cfg(not(any(
                    target_arch = "x86",
                    target_arch = "x86_64",
                    target_arch = "aarch64",
                    target_arch = "riscv64"
                )))]
                core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
            }
        }
    };
}

barrier! {
    /// The adapter sees earlier stores to memory before later ones. It goes between a WQE and the
    /// doorbell record that announces it.
    #[doc(alias = "dma_wmb", alias = "udma_to_device_barrier")]
    to_device: x86 "", arm64 "dmb oshst", riscv "fence ow, ow"
}

barrier! {
    /// Later loads see what the adapter wrote before what earlier loads saw. It goes between a
    /// CQE's owner bit and its other fields.
    #[doc(alias = "dma_rmb", alias = "udma_from_device_barrier")]
    from_device: x86 "", arm64 "dmb oshld", riscv "fence ir, ir"
}

barrier! {
    /// Earlier stores leave the processor before later ones, those to write-combining memory
    /// included. It goes before and after a store to such a doorbell.
    #[doc(alias = "wmb", alias = "mmio_flush_writes", alias = "mmio_wc_start")]
    flush_writes: x86 "sfence", arm64 "dsb st", riscv "fence ow, ow"
}
