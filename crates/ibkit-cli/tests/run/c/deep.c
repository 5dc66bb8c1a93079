/* Loads libibverbs with RTLD_DEEPBIND: by itself, or as what the plugin needs that -DPLUGIN builds. */
#include "pair.h"

#include <dlfcn.h>

#ifdef PLUGIN
#include <rdma/rdma_cma.h>

int devices_at_load;

/* The program has one of this name too. */
const char *whose(void)
{
	return "the plugin's";
}

__attribute__((constructor)) static void count_devices(void)
{
	ibv_get_device_list(&devices_at_load);
}

void use(void)
{
	struct end a = open_end(0), b = open_end(0);

	CHECK(devices_at_load == 1 && !strcmp(whose(), "the plugin's"));
	CHECK(!access(VERBS, W_OK) && rdma_create_event_channel());
	connect_ends(&a, &b);
	strcpy(a.bytes, "deep");
	receive(&b, 0, 8);
	perform(&a, SEND(part(&a, 0, 8)), IBV_WC_SUCCESS);
	CHECK(completion(&b, IBV_WC_SUCCESS).byte_len == 8 && !strcmp(b.bytes, "deep"));
}
#else
#define FUNCTION(handle, name) ((__typeof__(name) *)dlsym(handle, #name))

void use(void);

const char *whose(void)
{
	return "the program's";
}

static void *load(const char *name)
{
	void *handle = dlopen(name, RTLD_DEEPBIND | (strcmp(argument, "lazy") ? RTLD_NOW : RTLD_LAZY));

	if (!handle)
		fprintf(stderr, "%s\n", dlerror());
	CHECK(handle);
	return handle;
}

static void library(void)
{
	/* The second time, it may have been unloaded. */
	for (int round = 0; round < 2; round++) {
		void *verbs = load("libibverbs.so.1");
		struct ibv_device **devices = FUNCTION(verbs, ibv_get_device_list)(NULL);
		struct ibv_context *context;

		CHECK(devices && *devices && (context = FUNCTION(verbs, ibv_open_device)(*devices)));
		CHECK(FUNCTION(verbs, ibv_create_cq)(context, 8, NULL, NULL, 0));
		CHECK(!FUNCTION(verbs, ibv_close_device)(context) && !dlclose(verbs));
	}
}

/* Only this program's RUNPATH leads to it. */
static void plugin(void)
{
	FUNCTION(load("plugin.so"), use)();
}

int main(int argc, char **argv)
{
	const struct test tests[] = { TEST(library), TEST(plugin) };

	CHECK(!dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD));
	return run_test(argc, argv, tests, COUNT(tests));
}
#endif
