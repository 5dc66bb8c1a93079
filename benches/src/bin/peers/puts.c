/* The scattered pages of pages.rs, as UCX's puts. ucx_perftest has only one buffer on each side.
 *
 *     puts server|client SOCKET SIZE REGION ROUNDS
 *
 * UCX allocates both regions, as in ucx_perftest. The client prints its nanoseconds for a page.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
            exit(1); \
        } \
    } while (0)

/* What the server tells its client. */
struct offer {
    uint64_t start;
    char worker[4096], key[4096];
};

static size_t size, region, rounds;
static ucp_context_h context;
static ucp_worker_h worker;

static char *allocate(ucp_mem_h *memory, int fill) {
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = region,
        .flags = UCP_MEM_MAP_ALLOCATE,
    };
    ucp_mem_attr_t attributes = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK(ucp_mem_map(context, &params, memory) == UCS_OK);
    CHECK(ucp_mem_query(*memory, &attributes) == UCS_OK);
    return memset(attributes.address, fill, region);
}

static size_t *shuffled_offsets(size_t pages) {
    size_t *offsets = calloc(pages, sizeof *offsets);
    CHECK(offsets);
    for (size_t page = 0; page < pages; page++) {
        size_t other = random() % (page + 1);
        offsets[page] = offsets[other];
        offsets[other] = page * size;
    }
    return offsets;
}

static void finish(ucs_status_ptr_t request) {
    CHECK(!UCS_PTR_IS_ERR(request));
    if (request) {
        while (ucp_request_check_status(request) == UCS_INPROGRESS)
            ucp_worker_progress(worker);
        CHECK(ucp_request_check_status(request) == UCS_OK);
        ucp_request_free(request);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void serve(int listener, const char *bytes, ucp_mem_h memory) {
    struct offer offer = {.start = (uintptr_t)bytes};
    ucp_address_t *address;
    void *key;
    size_t address_len, key_len;
    CHECK(ucp_worker_get_address(worker, &address, &address_len) == UCS_OK);
    CHECK(ucp_rkey_pack(context, memory, &key, &key_len) == UCS_OK);
    CHECK(address_len <= sizeof offer.worker && key_len <= sizeof offer.key);
    memcpy(offer.worker, address, address_len);
    memcpy(offer.key, key, key_len);

    fputs("listening\n", stderr);
    int client = accept(listener, NULL, NULL);
    CHECK(client >= 0 && write(client, &offer, sizeof offer) == sizeof offer);
    char byte;
    while (recv(client, &byte, 1, MSG_DONTWAIT) < 0) {
        ucp_worker_progress(worker);
        usleep(1000);
    }
    CHECK(!memchr(bytes, 2, region));
}

static void put(int server, const char *bytes) {
    struct offer offer;
    CHECK(recv(server, &offer, sizeof offer, MSG_WAITALL) == sizeof offer);
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = (ucp_address_t *)offer.worker,
    };
    ucp_ep_h peer;
    ucp_rkey_h key;
    CHECK(ucp_ep_create(worker, &params, &peer) == UCS_OK);
    CHECK(ucp_ep_rkey_unpack(peer, offer.key, &key) == UCS_OK);

    size_t pages = region / size, *from = shuffled_offsets(pages), *to = shuffled_offsets(pages);
    ucp_request_param_t plain = {0};
    double start = 0;
    /* The first round warms up. */
    for (size_t round = 0; round <= rounds; round++) {
        if (round == 1)
            start = now();
        for (size_t page = 0, other = round % pages; page < pages; page++) {
            uint64_t target = offer.start + to[other];
            void *request = ucp_put_nbx(peer, bytes + from[page], size, target, key, &plain);
            CHECK(!UCS_PTR_IS_ERR(request));
            if (request)
                ucp_request_free(request);
            other = other + 1 < pages ? other + 1 : 0;
        }
        finish(ucp_ep_flush_nbx(peer, &plain));
    }
    printf("%f\n", (now() - start) / (pages * rounds));
    ucp_rkey_destroy(key);
    finish(ucp_ep_close_nbx(peer, &plain));
}

int main(int argc, char **argv) {
    CHECK(argc == 6);
    size = atol(argv[3]), region = atol(argv[4]), rounds = atol(argv[5]);
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA};
    CHECK(ucp_init(&params, NULL, &context) == UCS_OK);
    CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);

    int is_server = !strcmp(argv[1], "server"), end = socket(AF_UNIX, SOCK_STREAM, 0);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "%s", argv[2]);
    ucp_mem_h memory;
    char *bytes = allocate(&memory, is_server ? 2 : 1);
    if (is_server) {
        CHECK(!bind(end, (struct sockaddr *)&name, sizeof name) && !listen(end, 1));
        serve(end, bytes, memory);
    } else {
        CHECK(!connect(end, (struct sockaddr *)&name, sizeof name));
        put(end, bytes);
    }
    ucp_mem_unmap(context, memory);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}
