/* A CUDA driver for one H100 on which every call succeeds and does nothing, so that only the caller's time is left. */
#include <stdint.h>
#include <string.h>

static __thread uintptr_t current;

static int nothing(void) { return 0; }
static int one_int(int *value) { return *value = 1, 0; }
static int zero_int(int *value) { return *value = 0, 0; }
static int version(int *value) { return *value = 13000, 0; }
static int handle(uintptr_t *value) { return *value = 0x1000, 0; }
static int name(char *text) { return strcpy(text, "null driver"), 0; }
static int get_context(uintptr_t *context) { return *context = current, 0; }
static int set_context(uintptr_t context) { return current = context, 0; }
static int not_capturing(void *stream, int *status) { return (void)stream, *status = 0, 0; }
static int attribute(int *value, int which) {
    return *value = which == 16 ? 132 : which == 75 ? 9 : which == 97 ? 232448 : 0, 0;
}

static const struct {
    const char *name;
    void *function;
} entries[] = {
    {"cuDriverGetVersion", version},      {"cuDeviceGetCount", one_int},       {"cuDeviceGet", zero_int},
    {"cuDeviceGetName", name},            {"cuDeviceGetAttribute", attribute}, {"cuFuncGetAttribute", zero_int},
    {"cuDevicePrimaryCtxRetain", handle}, {"cuCtxGetCurrent", get_context},    {"cuCtxSetCurrent", set_context},
    {"cuModuleGetFunction", handle},      {"cuMemAlloc", handle},              {"cuMemAllocAsync", handle},
    {"cuPointerGetAttribute", zero_int},  {"cuStreamIsCapturing", not_capturing},
};

int cuGetProcAddress_v2(const char *wanted, void **function, int api, uint64_t flags, int *status) {
    (void)api, (void)flags;
    *function = nothing;
    for (size_t i = 0; i < sizeof entries / sizeof *entries; i++)
        if (strcmp(entries[i].name, wanted) == 0) *function = entries[i].function;
    if (status) *status = 0;
    return 0;
}
