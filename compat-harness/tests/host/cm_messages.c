/* A line for each message: its noisy bytes, its transaction, each field, and its clean bytes. */

static void print_bytes(const void *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++)
		__builtin_printf("%02x", ((const u8 *)bytes)[i]);
}

static void fill_with_noise(void *bytes, size_t len)
{
	static u64 state;

	for (size_t i = 0; i < len; i++) {
		state = state * 6364136223846793005ull + 1442695040888963407ull;
		((u8 *)bytes)[i] = state >> 56;
	}
}

static struct ib_mad_hdr header(__be16 attribute, __be64 transaction)
{
	return (struct ib_mad_hdr){
		.base_version = IB_MGMT_BASE_VERSION,
		.mgmt_class = IB_MGMT_CLASS_CM,
		/* No installed header of the kernel names it, so it is compared with OpenSM's. */
		.class_version = 2,
		.method = IB_MGMT_METHOD_SEND,
		.tid = transaction,
		.attr_id = attribute,
	};
}

#define START(type, attribute)                                          \
	type noisy, clean = {};                                         \
	fill_with_noise(&noisy, sizeof(noisy));                         \
	clean.hdr = noisy.hdr = header(attribute, noisy.hdr.tid);       \
	print_bytes(&noisy, sizeof(noisy));                             \
	__builtin_printf(" %llx ", be64_to_cpu(noisy.hdr.tid))

/* A field's name expands to several arguments, so these call what IBA_GET and its like call. */
#define BITS(field)                                                     \
	_IBA_SET(field, &clean, _IBA_GET(field, &noisy));               \
	__builtin_printf("%llx ", (u64)_IBA_GET(field, &noisy))

#define LENGTH(type, offset, element, bits) ((bits) / 8)
#define BYTES(field)                                                    \
	__builtin_memcpy(_IBA_GET_MEM_PTR(field, &clean),               \
			 _IBA_GET_MEM_PTR(field, &noisy), LENGTH(field)); \
	print_bytes(_IBA_GET_MEM_PTR(field, &noisy), LENGTH(field));    \
	__builtin_printf(" ")

#define FINISH()                                                        \
	print_bytes(&clean, sizeof(clean));                             \
	__builtin_printf("\n")
