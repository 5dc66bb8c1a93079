//! `widget.h`, partly in bindgen's manner and partly by hand. The tests make a crate of it.

#![no_std]

pub use self::inner::*;

mod inner {
    pub use crate::private::{renamed as widget_wire, *};
    pub mod widget_state {
        pub type Type = u32;
        pub const WIDGET_RESET: Type = 0;
        pub const WIDGET_READY: Type = 1;
    }
}

mod private {
    use core::ffi::{CStr, c_char, c_int};
    use core::marker::PhantomData;
    use core::mem::MaybeUninit;

    macro_rules! ior {
        ($name:ident, $number:expr, $ty:ty) => {
            pub const fn $name() -> u32 {
                let read = if cfg!(target_arch = "powerpc") { 2 << 29 } else { 2 << 30 };
                read | (size_of::<$ty>() as u32) << 16 | (b'w' as u32) << 8 | $number
            }
        };
    }

    pub const WIDGET_MAX: usize = 1 << 4;
    pub const WIDGET_NAME: &[u8; 7] = b"widget\0";
    pub const WIDGET_PATH: &CStr = c"/dev/widget";
    pub const WIDGET_RATE: f32 = 2.5;
    pub const WIDGET_NONE: i32 = -1;
    pub const ONLY_IN_RUST: u8 = 1;
    ior!(WIDGET_GET, 1, widget_wc);

    pub type widget_lid_t = u16;

    pub type widget_mode = u32;
    pub const widget_mode_WIDGET_MODE_RC: widget_mode = 2;
    pub const widget_mode_WIDGET_MODE_UD: widget_mode = 3;

    #[repr(transparent)]
    pub struct widget_access(pub u32);

    impl widget_access {
        pub const WIDGET_READ: Self = Self(1);
        pub const WIDGET_WRITE: Self = Self(2);
    }

    #[repr(i32)]
    pub enum widget_status {
        WIDGET_FAILED = -1,
        WIDGET_OK,
    }

    pub enum widget_context {}

    #[repr(C)]
    pub struct widget_wc {
        pub id: MaybeUninit<u64>,
        pub lkey: u32,
        rkey: u32,
        pub __bindgen_anon_1: widget_wc__bindgen_ty_1,
        pub type_: i16,
        pub solicited: bool,
    }

    #[repr(C)]
    pub union widget_wc__bindgen_ty_1 {
        pub imm: u32,
        pub key: u32,
    }

    #[repr(C, packed)]
    pub struct renamed {
        pub opcode: u8,
        pub psn: u32,
    }

    #[repr(C)]
    pub union widget_gid {
        pub raw: [u8; 16],
        pub global: widget_gid__bindgen_ty_1,
    }

    #[repr(C)]
    #[derive(Clone, Copy)]
    pub struct widget_gid__bindgen_ty_1 {
        pub prefix: u32,
        pub id: u32,
    }

    #[repr(C)]
    pub struct __BindgenBitfieldUnit<Storage> {
        storage: Storage,
    }

    impl<Storage> __BindgenBitfieldUnit<Storage> {
        fn get(&self, _first: usize, _len: u8) -> u64 {
            unimplemented!()
        }

        fn get_const<const FIRST: usize, const LEN: u8>(&self) -> u64 {
            unimplemented!()
        }
    }

    #[repr(C, align(4))]
    pub struct widget_flags {
        pub _bitfield_align_1: [u16; 0],
        pub _bitfield_1: __BindgenBitfieldUnit<[u8; 3]>,
        pub __bindgen_padding_0: u8,
    }

    impl widget_flags {
        #[inline]
        pub fn sl(&self) -> u32 {
            self._bitfield_1.get(0usize, 4u8) as u32
        }

        pub fn credit(&self) -> i32 {
            self._bitfield_1.get(4usize, 3u8) as _
        }

        pub fn pkey(&self) -> u32 {
            self._bitfield_1.get_const::<8usize, 16u8>() as u32
        }
    }

    #[repr(C)]
    pub struct __IncompleteArrayField<T>(PhantomData<T>, [T; 0]);

    #[repr(C)]
    pub struct widget_list {
        pub count: u32,
        pub lids: __IncompleteArrayField<u16>,
    }

    #[repr(C)]
    pub struct widget_ops {
        pub poll: Option<unsafe extern "C" fn(*mut widget_context, c_int, *mut widget_wc) -> c_int>,
        pub name: *const c_char,
    }

    #[cfg(target_pointer_width = "64")]
    #[repr(C)]
    pub struct widget_wide {
        pub tag: u8,
        pub value: u128,
    }

    unsafe extern "C" {
        pub fn widget_post(context: *mut widget_context, count: u32) -> c_int;
        #[link_name = "widget_log"]
        pub fn log(format: *const c_char, ...) -> c_int;
        #[link_name = "\u{1}widget_open2"]
        pub fn widget_open() -> c_int;
        pub static mut widget_level: u32;
    }

    pub fn widget_next(key: c_int) -> c_int {
        key + 1
    }
}
